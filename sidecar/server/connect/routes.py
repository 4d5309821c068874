"""The routes that connect and disconnect an account."""

from sidecar.pipeline.catalog import Catalog
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.router import Route


class Connect:
    def __init__(self, pipeline: Pipeline, catalog: Catalog) -> None:
        self._pipeline = pipeline

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return []
