"""A server that is a command: one process for all callers."""

import asyncio
import logging
import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import cast

from sidecar.config import ServerConfig
from sidecar.peers.duplex import DuplexConversation, End, Receive
from sidecar.peers.errands import Errands
from sidecar.peers.interface import Question
from sidecar.protocol import jsonrpc
from sidecar.protocol.headers import Headers
from sidecar.protocol.jsonrpc import Json
from sidecar.upstream.interface import UpstreamError

log = logging.getLogger(__name__)

BACK_OFF_SECONDS = (0, 0, 0.25, 0.5, 1, 2, 5, 10, 30)  # By the number of runs in a row that served nobody.
_LONGEST_WAIT_SECONDS = 2  # A caller waits out a short back-off, and is refused during a long one.
_PATIENCE_SECONDS = 0.5  # For each step of ending a process.
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_LONGEST_LOG_LINE = 4000
_SHORTEST_SECRET = 8
_STDIN, _STDOUT, _STDERR = range(3)
# Reads until the gateway's end of its pipe closes, which happens however the gateway dies.
_GUARD = 'read _; kill -s KILL -- "-$0"'


class Launcher:
    """Opens conversations with a command, more slowly while it keeps dying."""

    def __init__(self, name: str, config: ServerConfig, most_bytes: int, errands: Errands) -> None:
        self._name = name
        self._config = config
        self._most_bytes = most_bytes
        self._errands = errands
        self._last: DuplexConversation | None = None
        self._last_fault = ""
        self._launched_at = 0.0
        self._fruitless_runs = 0

    async def open(self, occasion: Question) -> DuplexConversation:
        if self._last and self._last.has_served:
            self._fruitless_runs = 0
        back_off = BACK_OFF_SECONDS[min(self._fruitless_runs, len(BACK_OFF_SECONDS) - 1)]
        wait = self._launched_at + back_off - time.monotonic()
        if wait > _LONGEST_WAIT_SECONDS:
            raise UpstreamError(f"{self._last_fault}, and will be tried again in {wait:.0f} s")
        await asyncio.sleep(max(wait, 0))

        self._fruitless_runs += 1
        self._launched_at, self._last_fault = time.monotonic(), "keeps exiting"
        self._last = DuplexConversation(_Process(self._name, self._config, self._most_bytes), self._errands)
        try:
            return await self._last.open(occasion)
        except UpstreamError as error:
            self._last_fault = str(error)
            raise


class _Process(asyncio.SubprocessProtocol):
    def __init__(self, name: str, config: ServerConfig, most_bytes: int) -> None:
        self._name = name
        self._config = config
        self._most_bytes = most_bytes
        self._own_variables = {key: value.get_secret_value() for key, value in config.env.items()}
        self._unfinished = {_STDOUT: bytearray(), _STDERR: bytearray()}
        self._transport: asyncio.SubprocessTransport | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._exited = asyncio.Event()
        self._closing = asyncio.Lock()

    async def open(self, occasion: Question, receive: Receive, end: End) -> None:
        self._receive, self._end = receive, end
        config = self._config
        variables = {key: os.environ[key] for key in _INHERITED if key in os.environ} | self._own_variables
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                config.command or "",
                *config.args,
                env=variables,
                cwd=config.cwd,
                start_new_session=True,  # So that its children can be ended with it.
            )
        except OSError as error:
            cause = "its cwd does not exist" if config.cwd and not config.cwd.is_dir() else error.strerror
            raise UpstreamError(f"could not start the command {config.command}: {cause}") from None

    async def send(self, message: Json, headers: Headers | None = None) -> None:
        stdin = self._stdin()
        if stdin is None or stdin.is_closing():
            return  # Its exit is about to be reported, which fails the call.
        if stdin.get_write_buffer_size() > self._most_bytes:
            raise UpstreamError("has stopped reading its input")
        stdin.write(jsonrpc.dump(message) + b"\n")

    async def close(self) -> None:
        """As the MCP spec asks: close its input, then SIGTERM, then SIGKILL."""
        async with self._closing:
            if self._transport is None:
                return
            try:
                if stdin := self._stdin():
                    stdin.close()
                await self._wait_for_exit()
                self._signal(signal.SIGTERM)
                await self._wait_for_exit()
            finally:
                self._signal(signal.SIGKILL)
                if self._guard:
                    self._guard.kill()
                    self._guard.communicate()
            await self._wait_for_exit()
            self._transport.close()
            self._transport = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        group = str(self._transport.get_pid())
        log.info("Started MCP server %s as process %s", self._name, group)
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            command = ["/bin/sh", "-c", _GUARD, group]
            self._guard = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, start_new_session=True
            )

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        unfinished = self._unfinished[fd]
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._line_received(fd, bytes(unfinished + ending))
            unfinished.clear()
        unfinished += rest
        if len(unfinished) > (self._most_bytes if fd == _STDOUT else _LONGEST_LOG_LINE):
            if fd == _STDOUT:
                self._end(
                    UpstreamError(f"sent a message above the gateway's maxBodyBytes of {self._most_bytes}")
                )
            unfinished.clear()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDERR:
            self._line_received(fd, bytes(self._unfinished[fd]))
        else:
            self._report_end_soon()

    def process_exited(self) -> None:
        self._exited.set()
        self._report_end_soon()

    def _report_end_soon(self) -> None:
        # A moment later, because its last answer, its pipes closing and its status come in any order.
        asyncio.get_running_loop().call_later(0.05, self._report_end)

    def _report_end(self) -> None:
        status = self._transport.get_returncode() if self._transport else None
        fate = "closed its pipes" if status is None else f"exited with status {status}"
        self._end(UpstreamError(f"lost its process: the command {self._config.command} {fate}"))

    def _line_received(self, fd: int, line: bytes) -> None:
        if fd == _STDOUT:
            # Noise that ends in no newline runs into the message behind it.
            message = jsonrpc.load(line) or jsonrpc.load(line[line.find(b'{"') :])
            if isinstance(message, dict) and "jsonrpc" in message:
                self._receive(message)
        elif text := line.decode(errors="replace").rstrip():
            for value in self._own_variables.values():
                if len(value) >= _SHORTEST_SECRET:
                    text = text.replace(value, "[hidden]")
            log.info("MCP server %s: %s", self._name, text[:_LONGEST_LOG_LINE])

    def _stdin(self) -> asyncio.WriteTransport | None:
        return cast(
            "asyncio.WriteTransport | None", self._transport and self._transport.get_pipe_transport(_STDIN)
        )

    def _signal(self, number: int) -> None:
        if self._transport:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)

    async def _wait_for_exit(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._exited.wait()
