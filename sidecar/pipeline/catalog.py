"""A short-lived cache of each server's lists and handshake, which the gateway fetches itself."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass

from sidecar.auth.callers import Caller
from sidecar.backends.interface import HttpStatusError, McpRequest
from sidecar.backends.list_pages import read_pages
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.list_entries import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Entries
from sidecar.pipeline.list_keys import ListKey, ListKeys, ProfileLimit
from sidecar.pipeline.mcp_server import McpServer
from sidecar.protocol import jsonrpc, mcp
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_names import ServerNames
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources.memory import MemoryBudget, OutOfMemory, Reservation
from sidecar.upstream.interface import NotCounted, UpstreamError

log = logging.getLogger(__name__)

DESCRIPTION = "capabilities"  # A field with no entries, for the `description` alone.
METHODS = {
    TOOLS: "tools/list",
    PROMPTS: "prompts/list",
    RESOURCES: "resources/list",
    TEMPLATES: "resources/templates/list",
}
FRESH_SECONDS = 10.0
WAIT_SECONDS = 4.8  # So that a server delays a list by less than five seconds, whatever it does.
LATE_SECONDS = 120.0  # How much longer a fetch may go on once nobody waits for it.
RETRIED_SECONDS = 3600.0  # How long after a client last asked for it a list counts as `missed`.
_RECHECK_SECONDS = 1.0  # For resources, which calls create, and for a name that is not in its list.
_TOKEN_CHECK_SECONDS = 0.1
_MAX_LISTS = 16384

ListResult = Entries | Refusal
Lookup = ListResult | asyncio.Future[ListResult]
_NOTHING = Entries(ServerNames("", ""))


@dataclass(slots=True)
class _List:
    memory: Reservation
    entries: Entries | None = None
    was_missed: bool = False  # The last fetch failed or was late, so some client may lack this list.
    version: int = 0  # How many changes the server had announced when it was last looked up.
    fetched_at: float = -math.inf
    is_failing: bool = False
    fetching: asyncio.Future[ListResult] | None = None
    has_late_fetch: bool = False
    asked_by: Caller | None = None  # Who last needed a fetch, and when.
    asked_at: float = -math.inf


class Catalog:
    """It holds at most `_MAX_LISTS` lists and a quarter of `maxBufferedBytes`. The least recently used go."""

    def __init__(self, attempt: Callable[[McpServer, Caller], Attempt], budget: MemoryBudget) -> None:
        self.on_change: list[Callable[[], None]] = []
        # Given a user's id and a server's name, when that user's account there has come or gone.
        self.on_account_change: list[Callable[[str, str], None]] = []
        self.keys = ListKeys()
        self._profiles = ProfileLimit()
        self._attempt = attempt
        self._budget = budget
        self._lists: dict[ListKey, _List] = {}  # The least recently used comes first.
        self._versions: Counter[tuple[str, str]] = Counter()  # By server and feature, until the next reload.
        self._tasks: set[asyncio.Task[object]] = set()

    def lookup(self, server: McpServer, caller: Caller, key: ListKey, wanted: str = "") -> Lookup:
        """A server's list, why there is none, or its fetch. Callers share a fetch, so never cancel it."""
        # For a call, the fetch makes sure: the user may have connected on another replica a moment ago.
        if not (wanted and server.credentials.fetches_tokens) and (
            missing := server.credentials.missing(caller)
        ):
            return missing
        if key not in self._lists and (refusal := self._profiles.admit(caller.id, key.client)):
            return refusal
        known = self._lists[key] = self._lists.pop(key) if key in self._lists else self._new_list()
        if known.version != (version := self._versions[server.name, _feature(key.field)]):
            known.version, known.fetched_at, known.fetching = version, -math.inf, None
        if known.entries is not None:
            is_doubtful = key.field == RESOURCES or (wanted and not known.entries.has(wanted))
            if time.monotonic() - known.fetched_at < (_RECHECK_SECONDS if is_doubtful else FRESH_SECONDS):
                return known.entries
        known.asked_by, known.asked_at = caller, time.monotonic()
        return known.fetching or self._fetch(server, caller, key, known)

    def missed(self) -> Iterator[tuple[ListKey, Caller]]:
        """The lists that a client has lately gone without and that are not being fetched, oldest first."""
        since = time.monotonic() - RETRIED_SECONDS
        for key, known in self._lists.items():
            is_wanted = known.was_missed and known.asked_at > since and key.field != DESCRIPTION
            if is_wanted and known.asked_by and not (known.fetching or known.has_late_fetch):
                yield key, known.asked_by

    def retry(self, server: McpServer, caller: Caller, key: ListKey) -> None:
        """Fetch a list that is `missed`. If it arrives, `on_change` is called."""
        if (known := self._lists.get(key)) and not known.fetching:
            self._lists[key] = self._lists.pop(key)
            self._fetch(server, caller, key, known)

    def last_known(self, key: ListKey) -> Entries:
        """For a session's own list that has not yet been fetched, it is the one that callers share."""
        if (known := self._lists.get(key)) and known.entries is not None:
            return known.entries
        is_own = key.caller is not None or key.conversation
        return self.last_known(ListKey(key.names, key.field, key.client)) if is_own else _NOTHING

    def has_answered(self, key: ListKey) -> bool:
        """Whether any fetch of this list has ended, well or badly."""
        known = self._lists.get(key)
        return known is not None and (known.entries is not None or known.is_failing)

    def expire(self, servers: Container[str]) -> None:
        """After a reload, fetch every list again.

        The old entries of `servers` stay as `last_known`, so that a server that is down keeps its names.
        """
        for key in [
            key for key in self._lists if key.names.server not in servers or key.field == DESCRIPTION
        ]:
            self._evict(key)
        self._lists = {
            key: _List(old.memory, old.entries, old.was_missed) for key, old in self._lists.items()
        }
        self._versions.clear()
        self.notify_change()

    def server_changed(self, server: str, feature: str) -> None:
        """A server has announced a change in its `tools`, `prompts` or `resources`, so fetch them again.

        This does not call `on_change`: whoever heard the announcement knows which clients to tell.
        """
        self._versions[server, feature] += 1

    def accounts_changed(self, accounts: Collection[tuple[str, str]]) -> None:
        """Each user has connected or lost an account at that server, so their lists of it are void."""
        for key in [
            key for key in self._lists if key.caller and (key.caller[0], key.names.server) in accounts
        ]:
            self._evict(key)
        for listener in self.on_account_change:
            for user, server in accounts:
                listener(user, server)

    def notify_change(self) -> None:
        """Say that some caller's lists may now differ, as after a block or a reload."""
        for listener in self.on_change:
            listener()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _new_list(self) -> _List:
        if len(self._lists) >= _MAX_LISTS:
            self._evict(next(iter(self._lists)))
        return _List(Reservation(self._budget, "(lists)"))

    def _evict(self, key: ListKey) -> None:
        self._lists.pop(key).memory.resize(0)

    def _fetch(
        self, server: McpServer, caller: Caller, key: ListKey, known: _List
    ) -> asyncio.Future[ListResult]:
        fetch = _Fetch(self._attempt(server, caller), server, key, self._budget)
        known.fetching = answer = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._refresh(key, known, known.version, fetch, answer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return answer

    async def _refresh(
        self, key: ListKey, known: _List, version: int, fetch: "_Fetch", answer: asyncio.Future[ListResult]
    ) -> None:
        """Gives `answer` within `WAIT_SECONDS`. One fetch of each list may go on after that."""
        is_late = False

        def give(fetched: ListResult) -> None:
            if known.fetching is answer:
                known.fetching = None
            if not answer.done():
                answer.set_result(fetched)
                if isinstance(fetched, Refusal):
                    _note_failure(key.field, known, fetched)

        async def stop_waiting_if_delayed() -> None:
            nonlocal is_late
            give(await fetch.delay())
            is_late, known.has_late_fetch = not known.has_late_fetch, True
            limit.reschedule(loop.time() + (LATE_SECONDS if is_late else 0))

        loop = asyncio.get_running_loop()
        watching = asyncio.create_task(stop_waiting_if_delayed())
        try:
            async with asyncio.timeout(None) as limit:
                fetched = await fetch.run()
            is_newest = version == known.version and known.fetched_at < fetch.began
            if isinstance(fetched, Entries) and is_newest and self._lists.get(key) is known:
                fetched = self._keep(key, known, fetched)
            give(fetched)
        except Exception as error:  # A bug is for the requests that wait to report.
            if not answer.done():
                answer.set_exception(error)
            elif not isinstance(error, TimeoutError):
                raise
        finally:
            watching.cancel()
            answer.cancel()
            if known.fetching is answer:
                known.fetching = None
            if is_late:
                known.has_late_fetch = False

    def _keep(self, key: ListKey, known: _List, fetched: Entries) -> Entries:
        if known.entries is not None and known.entries.is_same(fetched):
            fetched = known.entries  # With its search index.
        if self._make_room(known, fetched.size):
            was_missed, known.was_missed = known.was_missed, False
            known.entries, known.fetched_at, known.is_failing = fetched, time.monotonic(), False
            if was_missed and fetched:
                self.notify_change()
        return fetched

    def _make_room(self, known: _List, size: int) -> bool:
        while True:
            try:
                known.memory.resize(size)
            except OutOfMemory:
                others = (key for key, each in self._lists.items() if each is not known and each.memory.size)
                if (oldest := next(others, None)) is None:
                    return False
                self._evict(oldest)
            else:
                return True


class _Fetch:
    """Fetches every page of one list."""

    def __init__(self, attempt: Attempt, server: McpServer, key: ListKey, budget: MemoryBudget) -> None:
        self.began = time.monotonic()
        self._attempt = attempt
        self._backend = attempt.mcp(server)
        self._server = server
        self._key = key
        self._field = key.field
        self._entries = Entries(key.names, server.pinned)
        self._memory = Reservation(budget, server.key)

    async def run(self) -> ListResult:
        try:
            await self._attempt.check_breaker()
            await self._read()
        except NotCounted as error:
            return error.refusal
        except UpstreamError as error:
            return BadGateway("upstream_failed", f"The {self._server.title} {error}.")
        except Refusal as refusal:
            return refusal.with_traceback(None)
        finally:
            self._attempt.close()
            self._memory.resize(0)
        return self._entries

    async def delay(self) -> Refusal:
        """Returns when those who wait should stop, with their answer. The fetch goes on, not as a trial."""
        caller, server, refusal = self._attempt.caller, self._server, None
        interval = _TOKEN_CHECK_SECONDS if server.credentials.fetches_tokens else WAIT_SECONDS
        deadline = time.monotonic() + WAIT_SECONDS
        while not refusal and (remaining := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(remaining, interval))
            refusal = server.credentials.delayed(caller) if caller else None
        self._attempt.close()
        message = f"The {server.title} did not list its {self._field} in time."
        return refusal or BadGateway("upstream_timeout", message)

    async def _read(self) -> None:
        field, entries, credentials = self._field, self._entries, self._server.credentials
        try:
            description = await self._backend.describe(self._request("", {}))
            if field == DESCRIPTION:
                entries.describe(description)
            # Some servers fail on a list that they do not have, and some do not declare their tools.
            elif field == TOOLS or _feature(field) in mcp.capabilities(description):
                entries.is_stateless = not description.get("protocolVersion")
                await read_pages(self._fetch_page, field, self._add, entries)
        except HttpStatusError as error:
            if credentials.is_per_user:
                credentials.check_challenge(error.status, error.headers)
            if jsonrpc.error_code(error.document) != jsonrpc.METHOD_NOT_FOUND:
                raise
        finally:
            self._attempt.report()

    async def _fetch_page(self, params: Json) -> Json:
        try:
            return await self._backend.send_request(self._request(METHODS[self._field], params))
        finally:
            self._attempt.report()

    def _request(self, method: str, params: Json) -> McpRequest:
        request = McpRequest(method, params, Headers(), self._server.read_timeout, reserve=self._reserve)
        return request._replace(client=self._key.client, conversation=self._key.conversation)

    def _reserve(self, page_size: int) -> None:
        self._memory.resize(self._entries.size + page_size)

    def _add(self, item: object) -> None:
        self._entries.add(self._field, item)
        self._memory.resize(max(self._entries.size, self._memory.size))


async def settled(found: Lookup) -> ListResult:
    return await asyncio.shield(found) if isinstance(found, asyncio.Future) else found


def _feature(field: str) -> str:
    return RESOURCES if field == TEMPLATES else field


def _note_failure(field: str, known: _List, refusal: Refusal) -> None:
    known.was_missed = True
    if isinstance(refusal, BadGateway | OutOfMemory) and not known.is_failing:
        known.is_failing = True
        log.warning("No list of %s can be had. %s", field, refusal.message)
