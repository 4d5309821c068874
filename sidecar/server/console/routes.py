"""The routes of the console."""

from functools import partial

from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.server.approvals import ApprovalsApi
from sidecar.server.console import home
from sidecar.server.console.approvals import PATH, ApprovalsPage
from sidecar.server.console.sign_in import SignInPage
from sidecar.server.pages import Pages
from sidecar.server.router import Route


class Console:
    def __init__(self, pipeline: Pipeline, approvals: ApprovalsApi) -> None:
        pages, waiting = Pages(pipeline), ApprovalsPage(approvals, pipeline.store.now)
        self._routes = [
            *SignInPage(pages).routes(),
            pages.route("/console/?", partial(home.show, pipeline.store), "user or anonymous"),
            pages.route(PATH, waiting.show, "user"),
            pages.route(PATH, waiting.decide, "user", ["POST"]),
        ]

    def routes(self, snapshot: Snapshot) -> list[Route]:
        return self._routes
