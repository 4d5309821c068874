"""The routes of the console."""

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.approvals import ApprovalsApi
from sidecar.server.connect.routes import Connect
from sidecar.server.router import Route


class Console:
    def __init__(self, pipeline: Pipeline, approvals: ApprovalsApi, connect: Connect) -> None:
        self._pipeline = pipeline

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return []
