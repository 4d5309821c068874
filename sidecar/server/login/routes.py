"""The routes of sign-in."""

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.router import Route


class Login:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return []
