"""The listening streams that were opened with each grant. They must not outlast it."""

from collections.abc import Callable

from sidecar.upstream.interface import NotCounted, Reply, UpstreamError


class OpenStreams:
    """A stream is here until it is closed."""

    def __init__(self) -> None:
        self._by_grant: dict[str, set[_Stream]] = {}

    def add(self, grant_id: str, reply: Reply) -> Reply:
        """Use the result in place of `reply`."""

        def forget() -> None:
            streams.discard(stream)
            if not streams and self._by_grant.get(grant_id) is streams:
                del self._by_grant[grant_id]

        stream, streams = _Stream(reply, forget), self._by_grant.setdefault(grant_id, set())
        streams.add(stream)
        return stream

    def end(self, grant_id: str) -> None:
        for stream in list(self._by_grant.get(grant_id, ())):
            stream.has_lost_grant = True
            stream.close()


class _Stream:
    def __init__(self, reply: Reply, forget: Callable[[], None]) -> None:
        self.status = reply.status
        self.headers = reply.headers
        self.has_lost_grant = False
        self._reply = reply
        self._forget = forget

    def take_whole(self) -> bytes | None:
        return self._reply.take_whole()

    async def read(self) -> bytes:
        try:
            return await self._reply.read()
        except UpstreamError:
            if self.has_lost_grant:
                raise NotCounted("is no longer connected to the account that opened this stream") from None
            raise

    def stop_watchdog(self) -> None:
        self._reply.stop_watchdog()

    def close(self) -> None:
        self._forget()
        self._reply.close()
