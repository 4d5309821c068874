"""What an admin can see and do, and the background work that it needs. The API and the pages both call it."""

from sidecar.auth.controls import Controls
from sidecar.pipeline.pipeline import Pipeline
from sidecar.server.admin.blocks import BlockChanges
from sidecar.server.admin.calls import Calls
from sidecar.server.admin.changes import Changes
from sidecar.server.admin.explain import Explainer
from sidecar.server.admin.ignored import IgnoredRecords
from sidecar.server.admin.keys import KeyChanges
from sidecar.server.admin.reset import Resets
from sidecar.server.admin.status import Status


class Control:
    def __init__(self, pipeline: Pipeline, controls: Controls) -> None:
        self.changes = Changes(pipeline.records)
        self.status = Status(pipeline.store, pipeline.health)
        self.calls = Calls(pipeline)
        self.blocks = BlockChanges(self.changes)
        self.keys = KeyChanges(self.changes, controls.keys, pipeline.store.now)
        self.resets = Resets(self.changes, pipeline.records, pipeline.store, pipeline.health)
        self.ignored = IgnoredRecords(self.changes, pipeline.records)
        self.explainer = Explainer(pipeline.store, pipeline.health)
        pipeline.on_reload.append(self.keys.note_users)
        pipeline.loops.append(self.keys.delete_departed_forever)
