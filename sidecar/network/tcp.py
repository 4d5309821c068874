"""Opening a TCP connection to a name, and saying why that failed."""

import asyncio
import errno
import re
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any

import aiohappyeyeballs

SHORTAGE_ERRNOS = frozenset([errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM])

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305's delay before the next address is tried beside the last.
_NAT64 = IPv6Network("64:ff9b::/96")
_ERROR_NUMBER = re.compile(r"\[Errno ([0-9]+)\]")

_is_strangers_name = ContextVar("is_strangers_name", default=False)
_strangers_threads = ThreadPoolExecutor(32, "sidecar-lookup")  # Each starts only when it is needed.


class PrivateAddress(OSError):
    """The name has an address that is not on the public internet."""


async def connect(
    host: str, port: int, next_address_seconds: float = _NEXT_ADDRESS_SECONDS, *, public_only: bool = False
) -> socket.socket:
    """Connect to whichever address of `host` answers first. Raises OSError."""
    addresses = await resolve(host, port, public_only=public_only)
    try:
        return await aiohappyeyeballs.start_connection(
            addresses, happy_eyeballs_delay=next_address_seconds, socket_factory=_new_socket
        )
    except RuntimeError as error:  # uvloop raises it for some failures of a socket.
        raise OSError(str(error)) from None


def is_shortage(error: OSError) -> bool:
    """Whether the replica lacks descriptors, ports or memory, so that the peer is not at fault."""
    if isinstance(error, socket.gaierror):
        # A resolver that cannot open its files or a socket may only say that the name is unknown.
        return error.errno == socket.EAI_MEMORY or not _can_open_socket()
    return not SHORTAGE_ERRNOS.isdisjoint(_error_numbers(error))


def describe(error: OSError) -> str:
    """Finishes "The peer ...", in the gateway's own words, because the error's text names the address."""
    if isinstance(error, PrivateAddress):
        return "has a private address, which is not allowed"
    if isinstance(error, socket.gaierror):
        return "has a host name that does not resolve"
    numbers = _error_numbers(error)
    if errno.ECONNREFUSED in numbers:
        return "refused the connection"
    return f"could not be reached ({errno.errorcode.get(numbers[0] if numbers else 0, 'no connection')})"


async def resolve(host: str, port: int, *, public_only: bool = False) -> list[Any]:
    """The results of `getaddrinfo`. Raises OSError."""
    addresses = await _look_up(host, port)
    if public_only and not all(is_public(peer[0]) for *_, peer in addresses):
        raise PrivateAddress
    return addresses


@contextmanager
def names_of_strangers() -> Iterator[None]:
    """Within it, lookups have threads of their own.

    Whoever chooses a name can keep its server silent, and uvloop looks up only two names at a time.
    """
    token = _is_strangers_name.set(True)
    try:
        yield
    finally:
        _is_strangers_name.reset(token)


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):  # These forms reach the IPv4 address that they hold.
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return address.is_global and not (address.is_multicast or address.is_reserved or is_site_local)


async def _look_up(host: str, port: int) -> list[Any]:
    try:
        ip_address(host)
    except ValueError:
        loop = asyncio.get_running_loop()
        if _is_strangers_name.get():
            # As bytes, since a name that IDNA refuses would raise an error other than OSError.
            look_up = partial(socket.getaddrinfo, host.encode(), port, type=socket.SOCK_STREAM)
            return await loop.run_in_executor(_strangers_threads, look_up)
        return await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    # An address needs no lookup, so it does not wait for a thread that slow lookups may be holding.
    return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)


def _new_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, peer = address
    if family == socket.AF_INET6:
        _require_source_address(peer)
    return socket.socket(family, kind, protocol)


def _require_source_address(peer: tuple[Any, ...]) -> None:
    """Where IPv6 is turned off, connecting fails with the error that otherwise means no port is free.

    Connecting a UDP socket tells the two apart, and sends nothing.
    """
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(peer) == errno.EADDRNOTAVAIL:
            raise OSError(errno.ENETUNREACH, "this host has no IPv6 address")


def _error_numbers(error: OSError) -> list[int]:
    """When addresses fail in different ways, aiohappyeyeballs keeps their errors only as text."""
    return [error.errno] if error.errno else [int(number) for number in _ERROR_NUMBER.findall(str(error))]


def _can_open_socket() -> bool:
    try:
        socket.socket().close()
    except OSError as error:
        return error.errno not in SHORTAGE_ERRNOS
    return True
