"""A server that runs as a child process and speaks on stdio."""

import asyncio
import logging
import os
import time
from collections import deque
from contextlib import suppress
from functools import partial
from typing import cast

from sidecar.backends.background import BackgroundTasks
from sidecar.backends.child_process import STDERR, STDIN, STDOUT, Child
from sidecar.backends.duplex import DuplexSession, End, Receive
from sidecar.backends.interface import McpRequest, SessionExpired, TooLarge, Unresponsive
from sidecar.backends.line_splitter import LineSplitter, LongLine
from sidecar.backends.stderr_log import StderrLog
from sidecar.config import ServerConfig
from sidecar.network.tcp import SHORTAGE_ERRNOS
from sidecar.protocol import jsonrpc
from sidecar.protocol.json_skim import TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing
from sidecar.resources.memory import MemoryBudget, OutOfMemory, Reservation
from sidecar.resources.token_bucket import TokenBucket
from sidecar.upstream.interface import NotCounted, ResourceShortage, UpstreamError

log = logging.getLogger(__name__)

# Indexed by the number of runs in a row that served no request.
BACK_OFF_SECONDS = (0, 0, 0.25, 0.5, 1, 2, 5, 10, 30)
# A process that writes faster blocks on its pipe. Each message and each read counts as at least
# `_MIN_COST_BYTES`, which makes this 8,000 small messages a second.
OUTPUT_BYTES_PER_SECOND = 64 * 2**20
_MIN_COST_BYTES = 8192
_MAX_WAIT_SECONDS = 2  # A caller waits out a short back-off, and is refused during a long one.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
# A process's last answer, the closing of its pipes and its exit status arrive in any order.
_SETTLING_SECONDS = 0.05
_LAST_OUTPUT_SECONDS = 5.0


class Launcher:
    """Starts a command's process, with back-off while it keeps exiting.

    A private process is one user's. It is opened in the era, and with the capabilities, of the request that
    starts it. A shared one is opened with `initialize`, unless it `prefers_stateless`.
    """

    def __init__(
        self,
        name: str,
        config: ServerConfig,
        max_bytes: int,
        background: BackgroundTasks,
        running: set[Child],
        budget: MemoryBudget,
        *,
        is_private: bool = False,
        prefers_stateless: bool = False,
    ) -> None:
        self._is_private = is_private
        self._prefers_stateless = prefers_stateless
        stderr = StderrLog(name, [value.get_secret_value() for value in config.env.values()])
        self._make_process = partial(_Process, name, config, max_bytes, running, budget, stderr)
        self._background = background
        self._last: DuplexSession | None = None
        self._last_fault = ""
        self._launched_at = 0.0
        self._failed_runs = 0

    async def open(self, cause: McpRequest) -> DuplexSession:
        if self._last and self._last.has_served:
            self._failed_runs = 0
        back_off = BACK_OFF_SECONDS[min(self._failed_runs, len(BACK_OFF_SECONDS) - 1)]
        wait = self._launched_at + back_off - time.monotonic()
        if wait > _MAX_WAIT_SECONDS:
            raise UpstreamError(f"{self._last_fault}, and will be tried again in {wait:.0f} s")
        await asyncio.sleep(max(wait, 0))

        self._failed_runs += 1
        self._launched_at, self._last_fault = time.monotonic(), "keeps exiting"
        self._last = DuplexSession(self._make_process(), self._background, is_private=self._is_private)
        prefers_stateless = cause.client.is_stateless if self._is_private else self._prefers_stateless
        try:
            return await self._last.open(cause, prefers_stateless=prefers_stateless)
        except ResourceShortage:
            self._failed_runs -= 1
            raise
        except UpstreamError as error:
            self._last_fault = str(error)
            raise


class _Process(Child):
    def __init__(
        self,
        name: str,
        config: ServerConfig,
        max_bytes: int,
        running: set[Child],
        budget: MemoryBudget,
        stderr: StderrLog,
    ) -> None:
        super().__init__(running)
        self._name = name
        self._config = config
        self._max_bytes = max_bytes
        self._stderr = stderr
        self._lines = LineSplitter(max_bytes)
        self._line_memory = Reservation(budget, f"mcp:{name}")
        self._long_line_error: NotCounted = TooLarge(max_bytes)
        self._rate = TokenBucket(OUTPUT_BYTES_PER_SECOND, OUTPUT_BYTES_PER_SECOND)
        self._unread: deque[tuple[int, bytes]] = deque()
        self._reading: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._exit_reason = ""
        self._has_ended = asyncio.Event()

    async def open(self, cause: McpRequest, receive: Receive, end: End) -> None:
        self._receive, self._end = receive, end
        config = self._config
        variables = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        variables |= {key: value.get_secret_value() for key, value in config.env.items()}
        try:
            await self.start([config.command or "", *config.args], variables, config.cwd)
        except OSError as error:
            if error.errno in SHORTAGE_ERRNOS:
                raise ResourceShortage from None
            why = "its cwd does not exist" if config.cwd and not config.cwd.is_dir() else error.strerror
            failure = UpstreamError(f"could not start the command {config.command}: {why}")
            log.warning("MCP server %s %s", self._name, failure)
            raise failure from None
        log.info("Started MCP server %s as process %s", self._name, self.pid)

    async def send(self, message: Json, cause: McpRequest) -> None:
        stdin = self.stdin
        if stdin is None:
            await self._has_ended.wait()
            raise SessionExpired(self._exit_reason)
        if stdin.get_write_buffer_size() > self._max_bytes:
            raise Unresponsive("has stopped reading its input")
        stdin.write(jsonrpc.dump(message, after=b"\n"))

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._unread.clear()
            for task in (self._reading, self._ending):
                if task:
                    task.cancel()
            self._line_memory.resize(0)
            self._has_ended.set()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._unread.append((fd, data))
        if pipe := self._output_pipe(fd):
            pipe.pause_reading()
        self._reading = self._reading or asyncio.create_task(self._read_output())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != STDIN:
            self.pipe_data_received(fd, b"")
        if fd != STDERR:
            self.process_exited()

    def process_exited(self) -> None:
        if not self._has_ended.is_set():
            self._ending = self._ending or asyncio.create_task(self._report_end())

    def _output_pipe(self, fd: int) -> asyncio.ReadTransport | None:
        pipe = self._transport and self._transport.get_pipe_transport(fd)
        return cast(asyncio.ReadTransport, pipe) if pipe and not pipe.is_closing() else None

    async def _read_output(self) -> None:
        try:
            while self._unread:
                fd, data = self._unread.popleft()
                if fd == STDOUT:
                    await self._read_messages(data or b"\n")
                elif data:
                    self._stderr.feed(data)
                else:
                    self._stderr.finish()
                await self._limit_rate(len(data))
                if pipe := self._output_pipe(fd):
                    pipe.resume_reading()
        finally:
            self._reading = None

    async def _limit_rate(self, size: int) -> None:
        if wait := self._rate.borrow(max(size, _MIN_COST_BYTES)):
            await asyncio.sleep(wait)
        await pacing.checkpoint()

    async def _read_messages(self, data: bytes) -> None:
        for number, line in enumerate(self._lines.feed(data, containing=b"jsonrpc")):
            if number:  # The first is paid for by the read.
                await self._limit_rate(0)
            if isinstance(line, LongLine):
                self._fail_call_of(line, self._long_line_error)
                self._long_line_error = TooLarge(self._max_bytes)
            elif line:
                await self._read_message(line)
        try:
            self._line_memory.resize(self._lines.buffered)
        except OutOfMemory:
            self._lines.truncate()
            self._line_memory.resize(0)
            self._long_line_error = ResourceShortage()

    async def _read_message(self, line: bytes) -> None:
        try:
            message = await pacing.run(jsonrpc.parse(line))
            # Other output with no final newline ends up in front of the next message.
            if not message and (start := line.find(b'{"')) > 0:
                message = await pacing.run(jsonrpc.parse(line[start:]))
        except TooManyValues:
            return self._fail_call_of(LongLine.of(line), TooLarge(None))
        if isinstance(message, dict) and "jsonrpc" in message:
            self._receive(message, len(line))
        return None

    def _fail_call_of(self, line: LongLine, error: NotCounted) -> None:
        """Fail the request that a dropped line answers or is. If its id cannot be found, end the session."""
        if (id := line.id) is None:
            self._end(error)
        elif not line.is_request:
            self._receive(error.refusal.answer(id, "mcp"), 0)
        elif self.stdin and self.stdin.get_write_buffer_size() <= self._max_bytes:
            # The id is the server's own, and one of the gateway's calls may have the same.
            self.stdin.write(jsonrpc.dump(error.refusal.answer(id, "mcp"), after=b"\n"))

    async def _report_end(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_OUTPUT_SECONDS):  # A child of the process may keep writing.
                await asyncio.sleep(_SETTLING_SECONDS)
                while self._reading:
                    await asyncio.wait([self._reading])
                    await asyncio.sleep(_SETTLING_SECONDS)
        how = "closed its pipes" if self.status is None else f"exited with status {self.status}"
        self._exit_reason = f"lost its process: the command {self._config.command} {how}"
        self._has_ended.set()
        if not self._closing:
            log.warning("MCP server %s %s", self._name, self._exit_reason)
        self._end(UpstreamError(self._exit_reason))
