"""Child processes for tests: each has a free port, its output in files, and is always reaped."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import forks
from tests.support.no_shedding import NEVER_SHEDS

CHECKOUT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "sidecar"]
PATIENCE = 30
POLL_INTERVAL = 0.02

# Below the ports that the kernel hands out by itself, with room for Redis Cluster's bus at 10000 more.
_PORTS = range(12000, 22000)
_port_claims = []


def free_port():
    """A loopback port that no other test process is given, even while nothing listens on it."""
    for port in random.SystemRandom().sample(_PORTS, 500):
        # Holding the UDP port of the same number is the lock between processes.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    raise OSError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def block_until(condition, timeout=PATIENCE):
    """Like waiting.wait_until, for code that has no event loop."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {timeout} s"
        time.sleep(POLL_INTERVAL)
    return value


class ServerProcess:
    """A program that serves on a loopback port, in a directory and a process group of its own.

    As a context manager it starts, waits until it is ready, and at the end is killed with its children.
    Under pytest, the gateway and the SDKs' programs are forked, unless `may_fork` is false. See forks.py.
    """

    may_fork = True

    def __init__(self, env=None):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.directory = Path(tempfile.mkdtemp(prefix="sidecar-test-"))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SIDECAR_")}
        self.env = inherited | (env or {})
        self._process = None

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        return accepts_connections(self.port)

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def stdout(self):
        """What the latest run has written so far."""
        return (self.directory / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self.directory / "stderr").read_text(errors="replace")

    def launch(self):
        """Start without waiting, so that several programs can load side by side."""
        with (self.directory / "stdout").open("wb") as out, (self.directory / "stderr").open("wb") as err:
            self._process = self._spawn([str(word) for word in self.command()], out, err)
        return self

    def _spawn(self, command, out, err):
        options = {"cwd": self.directory, "env": self.env, "stdout": out, "stderr": err}
        fork = forks.spawn(command, **options) if self.may_fork else None
        return fork or subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)

    def start(self):
        if not self.running:
            self.launch()
        return self.wait_ready()

    def wait_ready(self):
        block_until(lambda: not self.running or self.is_ready())
        assert self.running, f"{self.command()} ended with status {self.wait()}:\n{self.stdout}{self.stderr}"
        return self

    def send_signal(self, number):
        self._process.send_signal(number)

    def wait(self, timeout=PATIENCE):
        """The exit status."""
        return self._process.wait(timeout)

    def stop(self):
        """Send SIGTERM and return the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def restart(self):
        """Kill it and start it again on the same port."""
        self.kill()
        return self.start()

    def freeze(self):
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        self._process = None
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


@contextlib.contextmanager
def running(*processes):
    """Start several servers side by side, and close them all at the end."""
    with contextlib.ExitStack() as stack:
        for process in processes:
            stack.callback(process.close)
            process.launch()
        yield [process.wait_ready() for process in processes]


class GatewayProcess(ServerProcess):
    """`sidecar serve` on a config given as a dict. Extra flags win over the defaults.

    Under pytest it never sheds, unless it has a `program` or an `env`.
    """

    def __init__(self, config, *flags, env=None, program=None, may_fork=True):
        super().__init__(env)
        self.may_fork = may_fork
        self._program = program or (NEVER_SHEDS if forks.session and not env else COMMAND)
        self._flags = flags
        self.config_file = self.directory / "sidecar.json"
        self.write_config(config)

    def write_config(self, config):
        draft = self.config_file.with_suffix(".draft")
        draft.write_text(json.dumps(config))
        draft.replace(self.config_file)

    def command(self):
        defaults = ["--config", self.config_file, "--listen", self.address, "--drain-delay", "0s"]
        return [*self._program, "serve", *defaults, *self._flags]

    def is_ready(self):
        return re.search(rf"listening on http://\S+:{self.port}\b", self.stderr) is not None
