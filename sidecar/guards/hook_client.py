"""Asking one hook about a call or a result, and checking its answer."""

import asyncio
import io
import logging
import time
from contextlib import closing
from typing import Any, NamedTuple

from sidecar.auth import globs
from sidecar.auth.callers import Caller
from sidecar.config import Config
from sidecar.network.tls import TlsFiles
from sidecar.pipeline.target import Connections
from sidecar.protocol import json_skim, jsonrpc, tool_arguments
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.resources.memory import OutOfMemory, Reservation
from sidecar.telemetry.guard_metrics import GuardMetrics
from sidecar.telemetry.throttled_log import ThrottledWarning
from sidecar.upstream.http import HttpUpstream
from sidecar.upstream.interface import NotCounted, Request, UpstreamError
from sidecar.upstream.origin import Origin
from sidecar.version import USER_AGENT

log = logging.getLogger(__name__)

_MAX_MESSAGE = 2000
_SUBJECTS = {"request": "call", "response": "result"}
_REPLACED = {"request": "arguments", "response": "result"}


class HookRefusal(Refusal):
    def __init__(self, status: int, reason: str, message: str, hook: str) -> None:
        super().__init__(status, reason, message)
        self.rule = hook


class HookRequest(NamedTuple):
    """`tool` and `arguments` are None for a result whose call is not known."""

    phase: str
    caller: Caller
    tool: str | None
    arguments: Any
    result: Any = None


class Hook:
    """One entry of `hooks`, for one server. It reads certificates, so make it off the event loop."""

    def __init__(
        self, index: int, server: str, config: Config, connections: Connections, metrics: GuardMetrics
    ) -> None:
        self.name = f"hooks[{index}]"
        self.config = own = config.hooks[index]
        self._metrics = metrics
        self._server = server
        self._matches = globs.any_of(own.tools)
        self._url = url = TargetUrl(own.url)
        pool = connections.pools.for_origin(Origin.of(url, config.proxy, TlsFiles(own.ca_file)))
        self._upstream = HttpUpstream(url, pool, own.timeout)
        self._budget = connections.backends.budget
        self._max_bytes = config.max_body_bytes
        effect = "so the call went on unchecked" if own.fail_open else "so the call was refused"
        self._warn = ThrottledWarning(log, f"{self.name} %s, {effect}")

    def covers(self, tool: str) -> bool:
        return bool(self._matches(f"{self._server}/{tool}"))

    async def ask(self, asked: HookRequest) -> Json | None:
        """What is to replace the arguments or the result, if anything. Raises a Refusal."""
        memory = Reservation(self._budget, asked.caller.id)
        began = time.monotonic()
        try:
            async with asyncio.timeout(self.config.timeout):
                text = await self._post(asked, memory)
            replacement = await self._read_answer(asked.phase, text, memory)
            self._count(asked.phase, "allow" if replacement is None else "replace")
            return replacement
        except NotCounted as shortage:  # The gateway's own, which must not open a way round the hook.
            raise shortage.refusal from None
        except TimeoutError:
            self._fail(asked.phase, f"did not answer within {self.config.timeout:g} s")
        except UpstreamError as error:
            self._fail(asked.phase, str(error))
        finally:
            memory.resize(0)
            self._metrics.hook_duration.observe(time.monotonic() - began, self.name)
        return None

    async def _post(self, asked: HookRequest, memory: Reservation) -> bytes:
        phase, caller, tool, arguments, result = asked
        who = {"user": caller.name, "groups": [group.name for group in caller.groups]}
        what = {"server": self._server, "tool": tool, "arguments": arguments, "result": result}
        body = jsonrpc.dump({"phase": phase, **who, **what})
        memory.resize(len(body))
        headers = Headers(
            {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": USER_AGENT}
        )
        request = Request("POST", self._url.path_qs(), headers, body, 2 * self.config.timeout)
        with closing(await self._upstream.send(request)) as reply, io.BytesIO() as answer:
            del body, request
            if not 200 <= reply.status < 300:
                raise UpstreamError(f"answered HTTP {reply.status}")
            while chunk := await reply.read():
                answer.write(chunk)
                if answer.tell() > self._max_bytes:
                    raise UpstreamError("sent an answer larger than maxBodyBytes")
                memory.resize(answer.tell())
            return answer.getvalue()

    async def _read_answer(self, phase: str, text: bytes, memory: Reservation) -> Json | None:
        try:
            answer = await pacing.run(jsonrpc.parse(text))
        except TooManyValues:
            raise UpstreamError("sent an answer with too many values") from None
        if not isinstance(answer, dict):
            raise UpstreamError("sent an answer that is not a JSON object")
        action, field = answer.get("action"), _REPLACED[phase]
        if action == "allow":
            return None
        if action == "deny":
            self._count(phase, "deny")
            message = f"The gateway's {self.name} denies this {_SUBJECTS[phase]}. {_message(answer)}"
            raise HookRefusal(403, "tool_denied", message.strip(), self.name)
        if action != "replace":
            raise UpstreamError("sent an answer whose action is not allow, deny or replace")
        replacement: Any = answer.get(field)
        if not json_skim.is_object(replacement):
            raise UpstreamError(f'answered replace without an object in "{field}"')
        if phase == "response":
            return dict(replacement)
        try:
            steps = tool_arguments.read(
                [{"arguments": replacement}], lambda size: memory.resize(len(text) + size)
            )
            return (await pacing.run(steps))[0]
        except OutOfMemory:
            raise
        except Refusal:
            raise UpstreamError("answered with arguments that are ambiguous or too many") from None

    def _count(self, phase: str, result: str) -> None:
        self._metrics.hook_requests.add(self.name, phase, result)

    def _fail(self, phase: str, cause: str) -> None:
        self._count(phase, "failed")
        self._warn(cause)
        if not self.config.fail_open:
            effect = "was not sent" if phase == "request" else "has run, but its result is withheld"
            message = (
                f"The gateway's {self.name} {cause}, so the call {effect}. Tell the operator if this lasts."
            )
            raise HookRefusal(503, "hook_failed", message, self.name) from None


def _message(answer: Json) -> str:
    try:
        message = json_skim.load(answer.get("message"))
    except TooManyValues:
        return ""
    return message[:_MAX_MESSAGE] if isinstance(message, str) else ""
