"""The routes of the console."""

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.approvals import ApprovalsApi
from sidecar.server.connect.routes import Connect
from sidecar.server.console.sign_in import SignIn
from sidecar.server.pages import Pages
from sidecar.server.router import Route


class Console:
    def __init__(self, pipeline: Pipeline, approvals: ApprovalsApi, connect: Connect) -> None:
        self._sign_in = SignIn(Pages(pipeline))

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return self._sign_in.routes()
