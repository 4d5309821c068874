"""Short tasks that outlive the request that caused them, such as sending a cancellation."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from sidecar.resources.tasks import DetachedTasks
from sidecar.upstream.interface import UpstreamError

_MAX_SECONDS = 10.0  # Without a limit, jobs for a server that hangs would pile up.


class BackgroundTasks(DetachedTasks):
    def __init__(self) -> None:
        super().__init__(UpstreamError)

    def start(self, job: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = super().start(job)
        limit = task.get_loop().call_later(_MAX_SECONDS, task.cancel)
        task.add_done_callback(lambda _: limit.cancel())
        return task
