"""Loading the configuration again when one of its files changes, or on request."""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sidecar.config import ConfigError, Loaded
from sidecar.server.replica import Replica

log = logging.getLogger(__name__)

# Polling contents is the one method that sees a symlink swap, an edit in place and a network mount alike.
POLL_SECONDS = 1.0

_Contents = dict[Path, bytes | None]


class Reloader:
    def __init__(self, replica: Replica, load: Callable[[], Loaded], files: Iterable[Path]) -> None:
        self._replica = replica
        self._load = load
        self._tried = _digests(files)
        self._asked = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def keep_watching(self) -> None:
        earlier = self._tried
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._asked.wait()
            current = await asyncio.to_thread(_digests, self._tried)
            # A file that is still being written differs from one look to the next.
            if self._asked.is_set() or current == earlier != self._tried:
                self._asked.clear()
                files = await self._reload()
                # The digests from before loading, so that a change made meanwhile is not missed.
                self._tried = {path: current.get(path, digest) for path, digest in _digests(files).items()}
            earlier = current

    async def _reload(self) -> Iterable[Path]:
        """Returns the files to watch from now on."""
        try:
            loaded = await asyncio.to_thread(self._load)
            needs_restart = self._replica.reload(loaded.config)
        except (ConfigError, OSError) as error:
            self._replica.metrics.reloads("failure").inc()
            log.error("The configuration was not reloaded, and the old one is still serving:\n%s", error)
            return {*self._tried, *(error.files if isinstance(error, ConfigError) else ())}
        self._replica.metrics.reloads("success").inc()
        log.info("The configuration was reloaded")
        for warning in loaded.warnings:
            log.warning("%s", warning)
        for key in needs_restart:
            log.warning("%s changed, which needs a restart; the old value is still in use", key)
        return loaded.files


def _digests(files: Iterable[Path]) -> _Contents:
    contents: _Contents = dict.fromkeys(files)
    for path in contents:
        with suppress(OSError):
            if path.is_file():  # Reading a pipe again would wait for ever.
                contents[path] = hashlib.sha256(path.read_bytes()).digest()
    return contents
