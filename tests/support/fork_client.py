"""Asks a fork server for a process.

As a program it stands in for `python ARGUMENT...`, with its own streams, directory and variables, and ends
when the fork does. Usage: python fork_client.py SOCKET ARGUMENT...
"""

import json
import os
import socket
import sys


def request_fork(address, arguments, cwd, env, descriptors):
    """Returns the server's lines: the pid, then the exit status. Closing them kills the process."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(address))
        socket.send_fds(connection, [b" "], descriptors)
        connection.sendall(json.dumps([arguments, cwd, env], default=str).encode() + b"\n")
        return connection.makefile()


if __name__ == "__main__":
    _, status = request_fork(sys.argv[1], sys.argv[2:], os.getcwd(), dict(os.environ), [0, 1, 2])
    sys.exit(int(status))
