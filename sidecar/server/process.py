"""A replica as a process of its own: its signals, its logs and its way out."""

import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from sidecar.config import Address, Loaded
from sidecar.server.connection_table import raise_descriptor_limit
from sidecar.server.reloading import Reloader
from sidecar.server.replica import Replica
from sidecar.telemetry import tracing
from sidecar.telemetry.access_log import AccessLog
from sidecar.telemetry.log_writer import LogHandler, descriptor_of
from sidecar.upstream import proxies

log = logging.getLogger(__name__)

# Scripts wait for these lines and read the port from them, so they show at every log level.
addresses = log.getChild("addresses")
addresses.setLevel(logging.INFO)

# While a reload's thread computes, traffic waits this long after each system call. Python's own is 5 ms.
_THREAD_SWITCH_SECONDS = 0.0005
# With Python's first threshold, 700 in 3.11, a few requests in flight start a collection that frees nothing.
# With a much higher one, the garbage that errors leave would pile up for hours on a steady replica.
# The other two are lowered, so that collections stay short and old garbage does not wait long either.
_COLLECTION_THRESHOLDS = (5000, 0, 3)


def run(load: Callable[[], Loaded], log_level: str, drain_delay: float, shutdown_timeout: float) -> None:
    raise_descriptor_limit()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    with ExitStack() as outputs:
        outputs.enter_context(closing(_set_up_logging(log_level)))
        access_log = outputs.enter_context(closing(AccessLog(descriptor_of(sys.stdout))))
        reloader = Reloader(load)
        proxies.warn_of_unused_variables(reloader.first)
        if spans := tracing.from_environment():
            outputs.callback(spans.close)

        async def serve() -> None:
            replica = Replica(reloader.first, access_log=access_log, tracing=spans)
            await _serve(replica, reloader, drain_delay, shutdown_timeout)

        with asyncio.Runner(loop_factory=_fastest_loop) as runner:
            runner.run(serve())


async def _serve(replica: Replica, reloader: Reloader, drain_delay: float, shutdown_timeout: float) -> None:
    loop = asyncio.get_running_loop()
    delay: asyncio.Future[float] = loop.create_future()

    def stop(seconds: float) -> None:
        if delay.done():
            _exit_now()
        replica.fail_readiness()
        delay.set_result(seconds)

    loop.add_signal_handler(signal.SIGTERM, stop, drain_delay)
    loop.add_signal_handler(signal.SIGINT, stop, 0.0)
    loop.add_signal_handler(signal.SIGHUP, reloader.ask)
    await replica.start()
    gc.freeze()  # What start-up made lives for good, so collections need not walk it again.
    gc.collect()  # Python spaces full collections by the size of the last, which counted the frozen objects.
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    _announce(replica)

    watching = asyncio.create_task(reloader.watch_forever(replica))
    seconds = await delay
    log.info("Stopping: serving for %g s more, then giving calls %g s to finish", seconds, shutdown_timeout)
    await asyncio.sleep(seconds)
    watching.cancel()
    await replica.close(shutdown_timeout)
    log.info("Stopped")


def _exit_now() -> None:
    log.warning("A second signal came: exiting now, without waiting for calls in flight")
    logging.shutdown()
    os._exit(1)


def _announce(replica: Replica) -> None:
    config = replica.snapshot.config
    addresses.info("listening on %s", _url("https" if config.tls else "http", replica.address))
    if replica.metrics_address:
        addresses.info("metrics at %s%s", _url("http", replica.metrics_address), config.metrics.path)


def _url(scheme: str, address: Address) -> str:
    return f"{scheme}://{address._replace(host=address.host or '0.0.0.0')}"


def _set_up_logging(level: str) -> LogHandler:
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime  # As in the access log.
    handler = LogHandler(descriptor_of(sys.stderr))
    handler.setFormatter(formatter)
    # Libraries never go below warning: their debug lines can quote credentials.
    own_level = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(own_level, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("sidecar").setLevel(own_level)
    return handler


def _fastest_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
