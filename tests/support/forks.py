"""Starts the gateway and the SDKs' programs as forks of servers that all of pytest's workers share.

A worker's gateways that run together come from different servers. So they share neither a hash seed nor a
value that is drawn on import, and a fleet that depended on either would fail its tests.
"""

import contextlib
import fcntl
import hashlib
import itertools
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tests.support import fork_client, fork_server, no_shedding

GATEWAY = ("sidecar.cli", "sidecar.cli.serve", "sidecar.server.process", "uvloop")
SDKS = (
    "a2a.client",
    "a2a.server.apps",
    "a2a.server.request_handlers",
    "a2a.server.routes",
    "httpcore",
    "httpcore2",
    "mcp",
    "mcp.client.sse",
    "mcp.client.streamable_http",
    "mcp.server.fastmcp",
    "mcp.server.mcpserver",
    "uvicorn",
)
AIOHTTP = ("aiohttp.web",)

_CHECKOUT = Path(__file__).parents[2]
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "MALLOC_", "SSL_")
# Taken before any test can change it.
_SERVER_ENV = os.environ | {"PYTHONPATH": str(_CHECKOUT), "PYTHONDONTWRITEBYTECODE": ""}

# Set by speed.py: the directory of the servers' sockets, and the process with which they end.
session = None
_lock = threading.Lock()
_taken = set()
_servers = []


def spawn(command, *, cwd, env, stdout, stderr):
    """Like `subprocess.Popen` with a new session, or None if the command has to start a new interpreter."""
    interpreter, arguments = _split(command)
    modules = _modules_for(arguments)
    if not (session and modules and _starts_as_usual(env)):
        return None
    with _lock:
        numbers = itertools.count() if modules is GATEWAY else [0]
        server = next(each for n in numbers if (each := (interpreter, modules, n)) not in _taken)
        if modules is GATEWAY:
            _taken.add(server)
    with open(os.devnull) as stdin:
        descriptors = [each.fileno() for each in (stdin, stdout, stderr)]
        replies = fork_client.request_fork(_address(*server), arguments, cwd, env, descriptors)
    return Fork(command, replies, on_exit=lambda: _taken.discard(server))


def forked(command, modules=SDKS):
    """A command that does the same sooner, for another program to run. Signals only reach it as a kill."""
    command = [str(word) for word in command]
    if not session:
        return command
    interpreter, arguments = _split(command)
    return [sys.executable, "-I", "-S", fork_client.__file__, _address(interpreter, modules, 0), *arguments]


def _split(command):
    """The interpreter with any -I, and what it runs. A server always has -P."""
    python, *arguments = command
    if arguments[:1] == ["-I"]:
        return (python, "-I"), arguments[1:]
    return (python,), arguments[1:] if arguments[:1] == ["-P"] else arguments


def _modules_for(arguments):
    match arguments:
        case ["-m", "sidecar", *_] | [no_shedding.__file__, *_]:
            return GATEWAY
        case ["-m", "tests.support.balancer", *_]:
            return AIOHTTP
        case [script, *_] if script.endswith("benchmarks/soak/endpoint.py"):
            return AIOHTTP
        case ["-m", module, *_] if re.fullmatch(r"tests\..*\.sdk_\w+|mcp_everything_server", module):
            return SDKS
    return None


def _starts_as_usual(env):
    changed = {name for name, value in env.items() if value != os.environ.get(name)}
    if env.get("PYTHONPATH") == str(_CHECKOUT):
        changed.discard("PYTHONPATH")
    return not any(name.startswith(_READ_AT_START) for name in changed)


def _address(interpreter, modules, number):
    """The socket of a server, which is started unless some worker has done so."""
    directory, owner = session
    name = hashlib.sha256(repr((interpreter, modules, number)).encode()).hexdigest()[:12]
    address = os.path.join(directory, name)
    with open(f"{address}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(address):
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen()
                program = [fork_server.__file__, str(listener.fileno()), str(owner), *modules]
                _servers.append(
                    subprocess.Popen(
                        [*interpreter, "-P", *program],
                        cwd=directory,
                        env=_SERVER_ENV,
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        pass_fds=[listener.fileno()],
                        start_new_session=True,
                    )
                )
    return address


class Fork:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, command, replies, on_exit):
        self.args = command
        self.returncode = None
        self._pid = None
        self._has_started = threading.Event()
        self._watcher = threading.Thread(target=self._watch, args=(replies, on_exit), daemon=True)
        self._watcher.start()

    def _watch(self, replies, on_exit):
        with replies:
            try:
                self._pid = int(replies.readline())
            finally:
                self._has_started.set()
            status = int(replies.readline())
        on_exit()
        self.returncode = status

    @property
    def pid(self):
        self._has_started.wait()
        assert self._pid, f"the fork server of {self.args} has ended"
        return self._pid

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._watcher.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
