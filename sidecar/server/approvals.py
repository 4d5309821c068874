"""The routes that list and decide approvals."""

from sidecar.auth.approvals import Approvals
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.admin.changes import Changes
from sidecar.server.router import Route


class ApprovalsApi:
    def __init__(self, pipeline: Pipeline, approvals: Approvals, changes: Changes) -> None:
        self._pipeline = pipeline

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return []
