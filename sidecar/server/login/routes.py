"""The routes of sign-in. Without `login` there are none, and Authlib is not imported."""

from typing import TYPE_CHECKING

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.router import Route

if TYPE_CHECKING:
    from sidecar.server.login.server import AuthorizationServer


class Login:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.server: AuthorizationServer | None = None

    def routes(self, snapshot: Snapshot) -> list[Route]:
        if snapshot.config.login is None:
            return []
        if self.server is None:
            from sidecar.server.login.server import AuthorizationServer

            self.server = AuthorizationServer(self._pipeline, snapshot)
        return self.server.routes(snapshot)
