"""A replica as a process of its own: its signals, its logs and its way out."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from sidecar.config import Address, Loaded
from sidecar.server.reloading import Reloader
from sidecar.server.replica import Replica
from sidecar.telemetry import tracing
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.lines import LogHandler

log = logging.getLogger(__name__)

_LAST_SPANS_SECONDS = 3.0


class CannotListen(Exception):
    pass


def run(load: Callable[[], Loaded], log_level: str, drain_delay: float, shutdown_timeout: float) -> None:
    loaded = load()
    _set_up_logging(log_level)
    for warning in loaded.warnings:
        log.warning("%s", warning)
    _allow_many_sockets()
    access_log, spans = AccessLog(sys.stdout.fileno()), tracing.from_environment()

    async def serve() -> None:
        replica = Replica(loaded.config, access_log=access_log, tracing=spans)
        await _serve(replica, Reloader(replica, load, loaded.files), drain_delay, shutdown_timeout)

    try:
        with asyncio.Runner(loop_factory=_fastest_loop) as runner:
            runner.run(serve())
    finally:
        access_log.close()
        if spans:
            spans.close(_LAST_SPANS_SECONDS)
        logging.shutdown()


async def _serve(replica: Replica, reloader: Reloader, drain_delay: float, shutdown_timeout: float) -> None:
    loop = asyncio.get_running_loop()
    delay: asyncio.Future[float] = loop.create_future()

    def stop(seconds: float) -> None:
        if delay.done():
            os._exit(1)
        replica.fail_readiness()
        delay.set_result(seconds)

    loop.add_signal_handler(signal.SIGTERM, stop, drain_delay)
    loop.add_signal_handler(signal.SIGINT, stop, 0.0)
    loop.add_signal_handler(signal.SIGHUP, reloader.ask)
    try:
        await replica.start()
    except OSError as error:
        addresses = " or ".join(str(each) for each in (replica.address, replica.metrics_address) if each)
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotListen(f"Cannot listen on {addresses}: {cause}") from None
    gc.freeze()  # What start-up made lives for good, so collections need not walk it again.
    log.info("listening on %s", _url(replica.address))
    if replica.metrics_address:
        log.info("metrics at %s%s", _url(replica.metrics_address), replica.snapshot.config.metrics.path)

    watching = asyncio.create_task(reloader.keep_watching())
    seconds = await delay
    log.info("Stopping: serving for %g s more, then giving calls %g s to finish", seconds, shutdown_timeout)
    await asyncio.sleep(seconds)
    watching.cancel()
    await replica.close(shutdown_timeout)


def _url(address: Address) -> str:
    return f"http://{address._replace(host=address.host or '0.0.0.0')}"


def _set_up_logging(level: str) -> None:
    # Libraries stay at warning whatever the level: their debug lines can quote credentials.
    handler = LogHandler(sys.stderr.fileno())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.getLogger("sidecar").setLevel(level.upper())


def _allow_many_sockets() -> None:
    """Each stream takes two, and the usual soft limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))


def _fastest_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
