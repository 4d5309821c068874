"""Answering a request for a list of tasks from the lists of all of an agent's endpoints."""

import asyncio

from sidecar.auth import seals
from sidecar.frontends.a2a.fetch import AgentFetcher, AgentReply
from sidecar.frontends.a2a.task_records import NOBODY, TaskRecords
from sidecar.pipeline.attempt import Attempt
from sidecar.pipeline.call import Call, RequestBody
from sidecar.pipeline.errors import too_many_values
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.pipeline import Pipeline
from sidecar.protocol import a2a_lists, jsonrpc
from sidecar.protocol.a2a_lists import MAX_PAGE_SIZE, Cursor, Listed, ListRequest, Page, Position, Scan
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.resources import pacing
from sidecar.resources.memory import Reservation

MAX_PAGES = 100  # Of each endpoint, for one request.
UNAVAILABLE_HEADER = "X-Sidecar-Unavailable-Endpoints"

_AT_ONCE = 8
_TOKEN_BLOCK = 384  # Tokens are padded, since their length would show how deep in a list the page lies.
_MAX_TOKEN = 12 * _TOKEN_BLOCK  # Sealed, it must still fit in a request line.
_PURPOSE = "a2a-page"


class _Declined(Exception):
    """An endpoint has answered with an error of its own, which the client should see."""

    def __init__(self, reply: AgentReply) -> None:
        self.reply = reply


class TaskList:
    """One page. With an `owner`, it has that caller's tasks alone."""

    def __init__(
        self,
        pipeline: Pipeline,
        exchange: Exchange,
        records: TaskRecords,
        asked: ListRequest,
        owner: str | None,
    ) -> None:
        self._pipeline = pipeline
        self._exchange = exchange
        self._records = records
        self._asked = asked
        self._owner = owner
        self._page_size = asked.page_size
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._cursor = self._open(asked.page_token) if asked.page_token else Cursor()

    def send_empty(self) -> None:
        self._send_page([], "", 0)

    async def serve(self, call: Call, admitted: Attempt) -> None:
        endpoints = [each.id for each in await call.target.endpoints.all()]
        first = (await admitted.choose()).id
        admitted.stay()
        outcomes = await asyncio.gather(
            *(self._scan(call, each, admitted if each == first else None) for each in endpoints),
            return_exceptions=True,
        )
        scans = [each for each in outcomes if isinstance(each, Scan)]
        failures = [each for each in outcomes if isinstance(each, BaseException)]
        # As at /mcp, one endpoint that is down does not take the others' lists with it.
        if failure := next((each for each in failures if not scans or not _is_outage(each)), None):
            if not isinstance(failure, _Declined):
                raise failure
            return await self._pass_on(failure.reply)
        if failures:
            self._exchange.response.headers[UNAVAILABLE_HEADER] = str(len(failures))

        tasks, after = a2a_lists.merge(scans, self._page_size)
        if self._owner is None:
            await self._record_unknown(tasks, scans)
        if any(scan.is_bare for scan in scans):
            return self._send([each.text for each in tasks])
        total = self._cursor.total or self._total(scans)
        return self._send_page(tasks, self._seal(scans, after, total) if after else "", total)

    async def _scan(self, call: Call, endpoint: str, admitted: Attempt | None) -> Scan:
        attempt = admitted or self._pipeline.attempt(call.target, call.caller, endpoint=endpoint)
        fetcher = AgentFetcher(self._pipeline, self._exchange, attempt)
        try:
            async with self._turns:
                if not admitted:
                    await attempt.check_breaker()
                scan = await self._read(call, fetcher, endpoint)
            attempt.report()
            return scan
        finally:
            fetcher.release()
            if not admitted:
                attempt.close()

    async def _read(self, call: Call, fetcher: AgentFetcher, endpoint: str) -> Scan:
        cursor = self._cursor
        scan = Scan(endpoint, cursor.tokens.get(endpoint, ""), cursor.after, self._page_size)
        held = Reservation(self._pipeline.budget, call.caller.id)
        self._exchange.cleanups.append(lambda: held.resize(0))
        must_count = self._owner is not None and cursor.after is None  # The endpoint's count is everyone's.
        size = MAX_PAGE_SIZE if self._owner else min(2 * self._page_size + 1, MAX_PAGE_SIZE)
        for _ in range(MAX_PAGES):
            try:
                page = await self._read_page(call, fetcher, scan.token, size)
            except BadGateway as refusal:
                if refusal.reason != "reply_too_large" or size == 1:
                    raise
                size = max(size // 4, 1)
                continue
            scan.add(page, await self._visible(call, page.tasks, endpoint))
            held.resize(sum(len(each.text.text) for each in scan.tasks))
            if scan.has_ended or (scan.has_enough and not must_count):
                break
        return scan

    async def _read_page(self, call: Call, fetcher: AgentFetcher, token: str, size: int) -> Page:
        query, body = self._asked.for_page(token, size)
        reply = await fetcher.fetch(call._replace(query=query, body=RequestBody(body, None)))
        try:
            result = await reply.document()
            if self._asked.call is not None:
                result = result.get("result") if isinstance(result, dict) else None
            page = await pacing.run(a2a_lists.read_page(result, token))
        except TooManyValues:
            raise too_many_values(call.target) from None
        if page:
            return page
        is_error = reply.status >= 300 or any(
            "error" in each for each in await pacing.run(jsonrpc.responses(reply.body))
        )
        if is_error and not token:  # An error about a token could quote it, and so a stranger's task.
            raise _Declined(reply)
        raise BadGateway(
            "bad_reply", f"The {call.target.title} did not answer with a list. List from the start."
        )

    async def _visible(self, call: Call, tasks: list[Listed], endpoint: str) -> list[Listed]:
        if self._owner is None:
            return tasks
        records = await self._records.find(each.ids[0] for each in tasks)
        is_only = call.target.endpoints.only
        owned = {
            id
            for id, each in records.items()
            if each.owner == self._owner and (is_only or each.endpoint == endpoint)
        }
        return [each for each in tasks if each.ids[0] in owned]

    async def _record_unknown(self, tasks: list[Listed], scans: list[Scan]) -> None:
        """A list may show tasks that are not on record, such as those from before there were endpoints."""
        endpoints = {id: scan.endpoint for scan in scans for each in scan.tasks for id in each.ids}
        ids = dict.fromkeys(id for each in tasks for id in each.ids)
        known = await self._records.find(ids)
        for id in ids:
            if id not in known:
                await self._records.add(id, endpoints[id], NOBODY)

    def _total(self, scans: list[Scan]) -> int:
        if self._owner is not None:
            return sum(scan.visible for scan in scans)
        totals = [max(scan.total, scan.visible) for scan in scans]
        listed = [each.ids[0] for scan in scans for each in scan.tasks]
        share_a_database = len(set(listed)) < len(listed)
        return max(totals) if share_a_database else sum(totals)

    def _seal(self, scans: list[Scan], after: Position, total: int) -> str:
        resumed = dict(self._cursor.tokens) | {scan.endpoint: scan.resume_token(after) for scan in scans}
        tokens = {endpoint: token for endpoint, token in resumed.items() if token}
        while len(text := Cursor(after, tokens, total).encode()) > _MAX_TOKEN and tokens:
            tokens.popitem()
        return seals.seal(
            self._exchange.snapshot.seal_keys, text + " " * (-len(text) % _TOKEN_BLOCK), *self._seal_owner
        )

    def _open(self, token: str) -> Cursor:
        if text := seals.unseal(self._exchange.snapshot.seal_keys, token, *self._seal_owner):
            return Cursor.decode(text)
        raise a2a_lists.invalid_params("The pageToken is not from one of your lists. List from the start.")

    @property
    def _seal_owner(self) -> tuple[str, ...]:
        return _PURPOSE, self._exchange.caller.id, self._exchange.record.target

    def _send_page(self, tasks: list[Listed], token: str, total: int) -> None:
        texts = [each.text for each in tasks]
        self._send({"tasks": texts, "nextPageToken": token, "pageSize": self._page_size, "totalSize": total})

    def _send(self, result: object) -> None:
        response = self._exchange.response
        if self._asked.call is None:
            return response.send_json(result)
        answer = {"jsonrpc": "2.0", "id": self._asked.call.get("id"), "result": result}
        response.note_answers([answer])
        return response.send_json(answer)

    async def _pass_on(self, reply: AgentReply) -> None:
        self._exchange.response.send(*reply)
        self._exchange.response.note_answers(await pacing.run(jsonrpc.responses(reply.body)))


def _is_outage(failure: BaseException) -> bool:
    if isinstance(failure, _Declined):
        return failure.reply.status >= 500
    reasons = ("upstream_failed", "upstream_timeout", "breaker_open", "endpoint_gone")
    return isinstance(failure, Refusal) and failure.reason in reasons
