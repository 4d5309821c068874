"""Where a pool's connections go, and the steps that open one: TCP, a proxy's tunnel, then TLS."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from sidecar.config.network import ProxySetting
from sidecar.network import tcp, tls
from sidecar.protocol.address import TargetUrl
from sidecar.upstream import proxying
from sidecar.upstream.connection import UpstreamConnection
from sidecar.upstream.interface import ConnectFailed, ResourceShortage
from sidecar.upstream.proxies import ForwardProxy, proxy_for


class Origin(NamedTuple):
    """Requests to equal origins can share connections. The certificate must be valid for `tls_name`."""

    host: str
    port: int
    proxy: ForwardProxy | None
    tls_context: ssl.SSLContext | None
    tls_name: str | None
    public_only: bool = False  # For a URL from someone who must not reach into the gateway's network.

    @classmethod
    def of(cls, url: TargetUrl, proxy: ProxySetting, files: tls.TlsFiles) -> Self:
        """Reads the TLS files, so it is best called off the event loop."""
        context = tls.client_context(files) if url.scheme == "https" else None
        return cls(url.host, url.port, proxy_for(url, proxy), context, url.host if context else None)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def forwarding_proxy(self) -> ForwardProxy | None:
        """The proxy, if it reads each request. For https it only carries a tunnel."""
        return None if self.tls_context else self.proxy

    async def connect(
        self, on_idle: Callable[[UpstreamConnection], None], timeout: float
    ) -> UpstreamConnection:
        """Raises ConnectFailed or ResourceShortage."""
        loop = asyncio.get_running_loop()
        at_fault = f"{proxying.BEHIND_PROXY} " if self.proxy else ""
        connected: socket.socket | None = None
        try:
            async with asyncio.timeout(timeout):
                if self.public_only and self.proxy:
                    with suppress(socket.gaierror):  # Often only the proxy can look up outside names.
                        await tcp.resolve(self.host, self.port, public_only=True)
                connected = await self._open_socket()
                at_fault = ""
                _, connection = await loop.create_connection(
                    lambda: UpstreamConnection(loop, self.authority, on_idle, bool(self.forwarding_proxy)),
                    sock=connected,
                    ssl=self.tls_context,
                    server_hostname=self.tls_name,
                )
        except TimeoutError:
            raise ConnectFailed(f"{at_fault}did not accept a connection within {timeout:g} s") from None
        except OSError as error:
            if not isinstance(error, ssl.SSLError) and tcp.is_shortage(error):
                raise ResourceShortage from None
            if not (connected and self.tls_context):
                raise ConnectFailed(at_fault + tcp.describe(error)) from None
            tls.log_failure(self.authority, error)
            if isinstance(error, ssl.SSLCertVerificationError):
                raise ConnectFailed("has a TLS certificate that the gateway does not trust") from None
            raise ConnectFailed("failed the TLS handshake") from None
        if not connection.is_open:
            raise ConnectFailed("closed the connection without answering")
        return connection

    async def _open_socket(self) -> socket.socket:
        peer = self.proxy or self
        connected = await tcp.connect(peer.host, peer.port, public_only=self.public_only and not self.proxy)
        if self.proxy and self.tls_context:
            try:
                await proxying.open_tunnel(connected, self.proxy, self.authority)
            except BaseException:
                connected.close()
                raise
        return connected
