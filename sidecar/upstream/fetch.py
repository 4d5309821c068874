"""Small requests that the gateway makes for itself, such as for an issuer's keys or a token."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urljoin

import orjson

from sidecar.config.network import ProxySetting
from sidecar.network.tls import TlsFiles
from sidecar.protocol import sse
from sidecar.protocol.address import TargetUrl
from sidecar.protocol.headers import Headers
from sidecar.upstream.http import HttpUpstream
from sidecar.upstream.interface import Reply, Request, UpstreamError
from sidecar.upstream.origin import Origin
from sidecar.upstream.pool import Pool
from sidecar.upstream.proxies import BadProxyVariable
from sidecar.version import USER_AGENT

MAX_REDIRECTS = 5
_CONNECT_SHARE = 0.8
_REDIRECTS = (301, 302, 303, 307, 308)


class Fetched(NamedTuple):
    status: int
    headers: Headers
    body: bytes

    def json(self) -> Any:
        """The parsed body, or None if it is not JSON."""
        try:
            return orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return None


class Fetcher(NamedTuple):
    """Each method raises UpstreamError. After a ConnectFailed, nothing was sent.

    `timeout` covers all of a method's work. With `public_only`, a name with a private address is refused,
    after a redirect too. With a `max_bytes` of 0, the body is not read.
    """

    proxy: ProxySetting
    ca_file: Path | None
    timeout: float
    max_bytes: int
    public_only: bool = False
    cert_file: Path | None = None
    key_file: Path | None = None

    async def get_json(self, link: str) -> Any:
        """Follows redirects, and requires a successful status."""
        fetched = await self.get(link)
        if not 200 <= fetched.status < 300:
            raise UpstreamError(f"answered HTTP {fetched.status}")
        if (document := fetched.json()) is None:
            raise UpstreamError("sent a reply that is not JSON")
        return document

    async def get(self, link: str) -> Fetched:
        """Follows redirects."""
        link, url = _follow("", link)
        async with self._deadline():
            for _ in range(1 + MAX_REDIRECTS):
                fetched = await self._send("GET", url, {}, b"")
                if fetched.status not in _REDIRECTS or "Location" not in fetched.headers:
                    return fetched
                was_secure = url.scheme == "https"
                link, url = _follow(link, fetched.headers["Location"])
                if was_secure and url.scheme != "https":
                    raise UpstreamError("redirected from https to http")
        raise UpstreamError(f"redirected more than {MAX_REDIRECTS} times")

    async def request(self, method: str, link: str, headers: Mapping[str, str], body: bytes = b"") -> Fetched:
        """Follows no redirect, which could take a secret elsewhere, and is never sent twice."""
        async with self._deadline():
            return await self._send(method, _follow("", link)[1], headers, body)

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            raise UpstreamError(f"did not answer within {self.timeout:g} s") from None

    async def _send(self, method: str, url: TargetUrl, own: Mapping[str, str], body: bytes) -> Fetched:
        headers = Headers({"Accept": "application/json, */*", "User-Agent": USER_AGENT})
        if url.basic_authorization:
            headers["Authorization"] = url.basic_authorization
        headers.update(own)
        origin = await _origin(url, self.proxy, TlsFiles(self.ca_file, self.cert_file, self.key_file))
        # Connecting gives up first, so that the caller can tell that nothing was sent.
        connect_timeout = self.timeout * _CONNECT_SHARE
        with closing(Pool(origin._replace(public_only=self.public_only))) as pool:
            request = Request(method, url.path_qs(), headers, body, self.timeout)
            with closing(await HttpUpstream(url, pool, connect_timeout).send(request)) as reply:
                is_stream = sse.is_stream(reply.headers.get("Content-Type", ""))
                is_unread = is_stream or reply.status in _REDIRECTS or not self.max_bytes
                content = b"" if is_unread else await _read_body(reply, self.max_bytes)
                return Fetched(reply.status, reply.headers, content)


def _follow(base: str, link: str) -> tuple[str, TargetUrl]:
    try:
        link = urljoin(base, link)
        url = TargetUrl(link)
        if url.scheme in ("http", "https") and url.host.isprintable() and url.host:
            return link, url
    except (ValueError, KeyError):
        pass
    raise UpstreamError("gave a URL that is not a valid http or https one")


async def _origin(url: TargetUrl, proxy: ProxySetting, files: TlsFiles) -> Origin:
    try:
        return await asyncio.to_thread(Origin.of, url, proxy, files)
    except BadProxyVariable as error:
        raise UpstreamError(f"cannot be reached, because {error}") from None
    except OSError as error:
        raise UpstreamError(f"has a caFile that cannot be read ({error.strerror})") from None


async def _read_body(reply: Reply, max_bytes: int) -> bytes:
    body = bytearray()
    while chunk := await reply.read():
        body += chunk
        if len(body) > max_bytes:
            if reply.status >= 400:  # The status says more than the size of an error page does.
                return b""
            raise UpstreamError(f"sent more than {max_bytes} bytes")
    return bytes(body)
