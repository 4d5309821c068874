"""Loading the configuration again when one of its files changes, or on request."""

import asyncio
import gc
import hashlib
import logging
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.config import Config, ConfigError, Loaded, UsersConfig, with_revocations
from sidecar.network.tcp import SHORTAGE_ERRNOS
from sidecar.server.replica import Replica
from sidecar.telemetry.throttled_log import ThrottledWarning

log = logging.getLogger(__name__)

# Polling contents is the one method that sees a symlink swap, an edit in place and a network mount alike.
POLL_SECONDS = 1.0

_Contents = dict[Path, bytes | None]
_MAX_LOGGED_NAMES = 20
_UNKNOWN = b"changed while it was being loaded"


class Reloader:
    """`first` is the configuration to start with. Making a Reloader loads it, or raises ConfigError."""

    def __init__(self, load: Callable[[], Loaded]) -> None:
        self._load = load
        self._asked = asyncio.Event()
        self._is_due = False
        self._tried: _Contents = {}
        self._warn_of_shortage = ThrottledWarning(log, "The configuration will be checked later: %r")
        self.first = self._load_and_remember({})

    def ask(self) -> None:
        self._asked.set()

    async def watch_forever(self, replica: Replica) -> None:
        self._describe(replica)
        earlier = self._tried
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._asked.wait()
            self._is_due |= self._asked.is_set()
            self._asked.clear()
            try:
                earlier = await self._reload_if_changed(replica, earlier)
            except (OSError, MemoryError) as error:
                if not _is_shortage(error):
                    raise
                self._warn_of_shortage(error)

    async def _reload_if_changed(self, replica: Replica, earlier: _Contents) -> _Contents:
        """Returns the files as they are now. A reload that a shortage stops stays due."""
        current = await asyncio.to_thread(_digests, self._tried)
        # A file that is still being written differs from one look to the next.
        self._is_due |= current == earlier != self._tried
        if self._is_due:
            changed = [str(path) for path, digest in current.items() if digest != self._tried[path]]
            log.debug("Reloading. Changed: %s", ", ".join(changed) or "no file")
            is_reloaded = await self._reload(replica, current)
            self._is_due = False
            replica.metrics.reloads.add("success" if is_reloaded else "failure")
            replica.metrics.last_reload_successful.set(is_reloaded)
        return current

    async def _reload(self, replica: Replica, before: _Contents) -> bool:
        try:
            with _no_full_collections():
                prepared = await asyncio.to_thread(lambda: replica.prepare(self._load_and_remember(before)))
                replica.apply(prepared)
        except Exception as error:
            if _is_shortage(error):
                raise
            log.error(
                "The configuration was not reloaded, and the old one is still serving:\n%s", _cause(error)
            )
            if isinstance(error, ConfigError) and error.users:
                await _revoke(replica, error.users)
            return False
        log.info("The configuration was reloaded")
        for key in prepared.needs_restart:
            log.warning("%s changed, which needs a restart; the old value is still in use", key)
        self._describe(replica)
        return True

    def _load_and_remember(self, before: _Contents) -> Config:
        """It remembers the files as they were before loading, so a change made meanwhile is not missed."""
        began, self._tried = time.time(), before

        def remember(files: Iterable[Path]) -> _Contents:
            return {path: before[path] if path in before else _digest(path, began) for path in files}

        try:
            loaded = self._load()
        except ConfigError as error:
            self._tried = before | remember(error.files)  # The fix may come in any of them.
            raise
        self._tried = remember(loaded.files)
        for warning in loaded.warnings:
            log.warning("%s", warning)
        return loaded.config

    def _describe(self, replica: Replica) -> None:
        if not log.isEnabledFor(logging.DEBUG):
            return
        snapshot = replica.snapshot
        users, groups = len(snapshot.config.users.inline), len(snapshot.config.groups)
        store = "Redis" if snapshot.config.redis else "memory"
        log.debug("Serving %d users in %d groups, with state in %s", users, groups, store)
        for target in snapshot.targets.values():
            # Not the path, in which hosted servers put a key.
            origin = f"{target.url.scheme}://{target.url.authority}" if target.upstream else "a command"
            log.debug("%s leads to %s", target.route, origin)
        log.debug("Watching %s", ", ".join(map(str, self._tried)) or "no file")


@contextmanager
def _no_full_collections() -> Iterator[None]:
    """A full collection stops every thread. During a reload it would walk two configurations and a file."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**31 - 1)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _is_shortage(error: Exception) -> bool:
    return isinstance(error, MemoryError) or getattr(error, "errno", None) in SHORTAGE_ERRNOS


async def _revoke(replica: Replica, wanted: UsersConfig) -> None:
    """One user's missing secret must not keep another's leaked key working."""
    config, names = await asyncio.to_thread(with_revocations, replica.snapshot.config, wanted)
    if not names:
        return
    more = f" and {len(names) - _MAX_LOGGED_NAMES} more" if len(names) > _MAX_LOGGED_NAMES else ""
    listed = ", ".join(names[:_MAX_LOGGED_NAMES]) + more
    try:
        replica.apply(await asyncio.to_thread(replica.prepare_users, config))
    except Exception as error:
        if _is_shortage(error):
            raise
        log.error("The keys of %s could not be revoked:\n%s", listed, _cause(error))
    else:
        log.warning("Revoked all the same, because the file no longer has their key or entry: %s", listed)


def _cause(error: Exception) -> str:
    if isinstance(error, ConfigError | OSError):
        return str(error)
    # A bug. Its own text is left out: it could quote a secret.
    return "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])


def _digests(files: Iterable[Path]) -> _Contents:
    return {path: _digest(path) for path in files}


def _digest(path: Path, as_of: float = float("inf")) -> bytes | None:
    try:
        if path.is_file():  # Reading a pipe again would wait for ever.
            digest = hashlib.sha256(path.read_bytes()).digest()
            return digest if path.stat().st_ctime < as_of else _UNKNOWN
    except OSError as error:
        if _is_shortage(error):  # It says nothing about the file.
            raise
    return None
