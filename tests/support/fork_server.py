"""Imports libraries once, which is most of a Python program's start, and then runs programs in forks.

Usage: python fork_server.py LISTENING_DESCRIPTOR OWNER_PID MODULE...

A connection sends three descriptors and one line of JSON, and gets the pid and then the exit status.
A fork is a process of its own, with its own session, that takes signals and exits as usual. It is killed
if its connection closes first. This file also runs in the older SDKs' and the last release's environments,
so it uses only the standard library.
"""

import contextlib
import gc
import importlib
import io
import json
import os
import random
import runpy
import signal
import socket
import sys
import threading
import time
import types


def preload(modules):
    """Returns the random generators that the modules made, which would give every fork the same numbers."""
    gc.disable()
    for name in modules:
        with contextlib.suppress(ImportError):  # Each environment has only some of them.
            importlib.import_module(name)
    generators = [each for each in gc.get_objects() if type(each) is random.Random]
    gc.freeze()
    gc.enable()
    return generators


def accept_in_fork(listener, owner):
    """Returns in a new process for each connection. The server itself exits once its owner has."""
    listener.settimeout(0.5)
    while os.path.exists(listener.getsockname()) and os.path.exists(f"/proc/{owner}"):
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        with contextlib.suppress(TimeoutError):
            connection, _ = listener.accept()
            if not os.fork():
                listener.close()
                return connection
            connection.close()
    os._exit(0)


def watch(pid, connection):
    def kill_when_abandoned():
        with contextlib.suppress(OSError):
            connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        connection.sendall(b"%d\n" % status)
    os._exit(0)


def take_streams(descriptors):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(descriptors[number], number)
        os.close(descriptors[number])
        old = getattr(sys, name)  # It remembers whether the server's own file could seek.
        buffering = 0 if isinstance(old.buffer, io.FileIO) else -1
        file = open(number, "wb" if number else "rb", buffering, closefd=False)  # noqa: SIM115
        new = io.TextIOWrapper(file, old.encoding, old.errors, "\n", old.line_buffering, old.write_through)
        setattr(sys, name, new)


def run(arguments):
    match arguments:
        case ["-m", module, *rest]:
            sys.argv[1:] = rest
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv[:] = ["-c", *rest]
            program = sys.modules["__main__"] = types.ModuleType("__main__")
            exec(code, vars(program))
        case [script, *rest]:
            sys.argv[1:] = rest
            runpy.run_path(script, run_name="__main__")


def main():
    listener, owner, *modules = sys.argv[1:]
    generators = preload(modules)
    connection = accept_in_fork(socket.socket(fileno=int(listener)), owner)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile() as lines:
        arguments, cwd, env = json.loads(lines.readline())
    if pid := os.fork():
        for descriptor in descriptors:
            os.close(descriptor)
        watch(pid, connection)

    os.setsid()
    with connection:
        connection.sendall(b"%d\n" % os.getpid())  # Only now, so that the test can signal the whole group.
    take_streams(descriptors)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for generator in generators:
        generator.seed()
    run(arguments)


if __name__ == "__main__":
    main()
