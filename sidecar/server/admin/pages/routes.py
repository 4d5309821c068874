"""The routes of the admin pages."""

from functools import partial

from sidecar.pipeline.pipeline import Pipeline
from sidecar.server.admin.control import Control
from sidecar.server.admin.pages.actions import ActionPages
from sidecar.server.admin.pages.frame import Frame
from sidecar.server.admin.pages.lists import ListPages
from sidecar.server.admin.pages.targets import TargetPages
from sidecar.server.pages.routing import Pages
from sidecar.server.router import Route


class AdminPages:
    def __init__(self, pipeline: Pipeline, control: Control) -> None:
        frame = Frame(control.status)
        self._pages = Pages(pipeline)
        self._targets = TargetPages(frame, control)
        self._lists = ListPages(frame, control)
        self._actions = ActionPages(frame, control, pipeline.records)

    def routes(self) -> list[Route]:
        """A change may be what ends an overload, so its form and the list that leads there are never shed."""
        route, lists, actions = self._pages.route, self._lists, self._actions
        routes = [
            route("/admin/?", self._targets.overview, "admin"),
            route("/admin/targets/([^/]+)/([^/]+)", self._targets.one, "admin"),
            route("/admin/usage", lists.usage, "admin"),
            route("/admin/calls", lists.calls, "admin"),
            route("/admin/explain", lists.explain, "admin"),
            route("/admin/changes", lists.changes, "admin"),
            route("/admin/ignored", lists.ignored, "admin"),
            route("/admin/blocks", lists.blocks, "admin", may_be_shed=False),
            route("/admin/keys", lists.keys, "admin", may_be_shed=False),
        ]
        for path, action in actions.by_path.items():
            show, submit = partial(actions.show, action), partial(actions.submit, action)
            routes.append(route(f"/admin/{path}", show, "admin: write", may_be_shed=False))
            routes.append(route(f"/admin/{path}", submit, "admin: write", ["POST"], may_be_shed=False))
        return routes
