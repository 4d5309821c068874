"""The requests that a server of the handshake era sends to its client while it works on a call."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

from sidecar.backends import messages
from sidecar.backends.interface import McpRequest
from sidecar.protocol import jsonrpc
from sidecar.protocol.jsonrpc import Json
from sidecar.upstream.interface import ReadTimeout, UpstreamError

MAX_OPEN_QUESTIONS = 16  # For one call.

Post = Callable[[McpRequest, Json], Awaitable[None]]


class Questions:
    """One call's open questions. The time that a client takes to answer is not the server's silence."""

    __slots__ = ("_active_at", "_open", "_post", "_timer", "request")

    def __init__(self, request: McpRequest, post: Post) -> None:
        self.request = request
        self._post = post
        self._open: dict[object, asyncio.Task[None]] = {}
        self._active_at = 0.0

    def __len__(self) -> int:
        return len(self._open)

    def put(self, question: Json) -> bool:
        """Pass a server's request to the client, and its answer back. False if this call cannot take it."""
        key = question["id"]
        is_usable = isinstance(key, str | int) and key not in self._open and question["method"] != "ping"
        if not (self.request.ask and is_usable and len(self._open) < MAX_OPEN_QUESTIONS):
            return False
        self._open[key] = asyncio.create_task(self._ask(question))
        return True

    def withdraw(self, cancellation: Json) -> None:
        """The server no longer wants an answer."""
        key = messages.params(cancellation).get("requestId")
        if isinstance(key, str | int) and (task := self._open.pop(key, None)):
            task.cancel()
            self.note_activity()

    def close(self) -> list[Json]:
        """Give up the open questions. Returns the errors to send, so that the server does not wait."""
        abandoned, self._open = self._open, {}
        for task in abandoned.values():
            task.cancel()
        return [messages.unanswered(key) for key in abandoned]

    def note_activity(self) -> None:
        self._active_at = asyncio.get_running_loop().time()

    def seconds_left(self) -> float:
        """Until the server has been silent for its read timeout, with no question open."""
        silence = 0 if self._open else asyncio.get_running_loop().time() - self._active_at
        return self.request.read_timeout - silence

    @asynccontextmanager
    async def watchdog(self) -> AsyncIterator[None]:
        """Raises ReadTimeout when no seconds are left."""
        timeout = asyncio.timeout(None)
        self.note_activity()
        self._timer = asyncio.get_running_loop().call_later(self.request.read_timeout, self._check, timeout)
        try:
            async with timeout:
                yield
        except TimeoutError:
            raise ReadTimeout(self.request.read_timeout) from None
        finally:
            self._timer.cancel()

    def _check(self, timeout: asyncio.Timeout) -> None:
        if (left := self.seconds_left()) > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, timeout)
        else:
            timeout.reschedule(0)

    async def _ask(self, question: Json) -> None:
        assert self.request.ask
        answer = await self.request.ask(question)
        outcome = {"result": answer["result"]} if "result" in answer else {"error": answer.get("error")}
        self._open.pop(question["id"], None)
        self.note_activity()
        with suppress(UpstreamError):  # The call then fails in its own way.
            await self._post(self.request, {"jsonrpc": "2.0", "id": question["id"], **outcome})


def put_to_any(calls: Iterable[Questions], question: Json) -> bool:
    """For a request that does not say which call caused it. All of `calls` must be one user's.

    It goes to the newest call with the fewest open questions, or with no call, to a listening request.
    """
    newest_first = reversed(list(calls))
    ranked = sorted(newest_first, key=lambda each: (each.request.is_listening, len(each)))
    return any(each.put(question) for each in ranked)


def refusal(question: Json) -> Json:
    """The gateway's own answer to a request that reaches no client."""
    if question["method"] == "ping":
        return jsonrpc.result(question["id"], {})
    message = "The gateway has no client that it could ask this."
    return jsonrpc.error(question["id"], jsonrpc.METHOD_NOT_FOUND, message)
