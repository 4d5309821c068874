"""A listening socket, from which connections are accepted in batches while there is room for them.

uvloop's own server accepts one connection in each turn of the loop, which on a busy loop is a few a second.
And when descriptors run out, it resets every waiting client.
"""

import asyncio
import logging
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from sidecar.config import Address
from sidecar.network.tcp import SHORTAGE_ERRNOS
from sidecar.server.connection_table import ConnectionTable
from sidecar.telemetry.throttled_log import ThrottledWarning

log = logging.getLogger(__name__)

ACCEPTS_PER_TURN = 64
_BACKLOG = 4096
_RETRY_SECONDS = 0.005
_SPARE_DESCRIPTORS = 4
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # In Linux's tcp_info, in milliseconds.


class CannotListen(OSError):
    """The text names the address and the cause."""


class Acceptor:
    """Clients that cannot be accepted yet wait in the kernel's backlog.

    `on_accepted` gets each client, and the seconds for which it has been idle already.
    """

    def __init__(
        self, address: Address, table: ConnectionTable, on_accepted: Callable[[socket.socket, float], None]
    ) -> None:
        self._socket = _listen(address)
        self.address = Address(address.host, self._socket.getsockname()[1])
        self._table = table
        self._on_accepted = on_accepted
        self._loop = asyncio.get_running_loop()
        self._retry: asyncio.TimerHandle | None = None
        self._spares: list[int] = []  # Closed when descriptors run out, so that health checks get through.
        self._warn = ThrottledWarning(log, "New connections have to wait: %s")
        self.restore_spares()
        self._resume()

    def restore_spares(self) -> None:
        with suppress(OSError):
            while len(self._spares) < _SPARE_DESCRIPTORS and self._socket.fileno() >= 0:
                self._spares.append(os.open(os.devnull, os.O_RDONLY))

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        while self._spares:
            os.close(self._spares.pop())

    def _accept(self) -> None:
        self._table.evict_surplus_visitors()
        for _ in range(ACCEPTS_PER_TURN):
            if not self._table.can_accept:
                self._table.warn_of_limit()
                return self._pause()
            try:
                client, _ = self._socket.accept()
            except BlockingIOError:
                return None
            except OSError as error:
                if error.errno in SHORTAGE_ERRNOS:
                    return self._make_room(error)
            else:  # Any other error belongs to one client, which has gone already.
                self._on_accepted(client, _idle_seconds(client) if self._table.is_crowded else 0.0)
        return None

    def _make_room(self, error: OSError) -> None:
        self._warn(error.strerror)
        table = self._table
        freed = table.evict_visitors(ACCEPTS_PER_TURN) or table.evict_idle_with_place(_SPARE_DESCRIPTORS)
        if self._spares and not freed:
            os.close(self._spares.pop())  # The next turn accepts, before much else can take it.
        else:
            self._pause()

    def _pause(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._retry = self._loop.call_later(_RETRY_SECONDS, self._resume)

    def _resume(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._accept)


def _idle_seconds(client: socket.socket) -> float:
    """Time spent silent in the backlog counts as idle, so a long line of silent clients clears quickly."""
    if sys.platform == "linux":
        try:
            client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            info = client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
            return float(_LAST_DATA_RECEIVED.unpack(info)[0] / 1000)
        except OSError:
            pass
    return 0.0


def _listen(address: Address) -> socket.socket:
    try:
        bound = _bind(address)
    except (socket.gaierror, UnicodeError):
        raise CannotListen(f"Cannot listen on {address}: the host name does not resolve") from None
    except OSError as error:
        failure = CannotListen(f"Cannot listen on {address}: {os.strerror(error.errno or 0)}")
        failure.errno = error.errno  # Not as an argument, which would put it in the text.
        raise failure from None
    bound.setblocking(False)
    return bound


def _bind(address: Address) -> socket.socket:
    if address.host in ("", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", address.port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=_BACKLOG
        )
    found = socket.getaddrinfo(address.host or "0.0.0.0", address.port, type=socket.SOCK_STREAM)
    family, *_, bound_to = min(found, key=lambda entry: entry[0])  # IPv4 first, where a name has both.
    return socket.create_server(bound_to, family=family, backlog=_BACKLOG)
