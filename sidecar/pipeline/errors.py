"""The refusals for a target's failure and for a bug in the gateway."""

import logging
import traceback

from sidecar.pipeline.target import Target
from sidecar.protocol.refusal import BadGateway, Refusal
from sidecar.telemetry.metrics import Metrics
from sidecar.upstream.interface import NotCounted, ReadTimeout, UpstreamError

log = logging.getLogger(__name__)


def bad_gateway(target: Target, error: UpstreamError, metrics: Metrics) -> Refusal:
    if isinstance(error, NotCounted):
        return error.refusal
    reason = "upstream_failed"
    if isinstance(error, ReadTimeout):
        reason = "upstream_timeout"
        metrics.watchdog_timeouts.add(target.kind, target.name)
    return BadGateway(reason, f"The {target.title} {error}. Try again, or tell its operator.")


def check_reply_size(target: Target, limit: int, size: int) -> None:
    if size > limit:
        message = f"The {target.title} sent a message above the gateway's maxBodyBytes of {limit}."
        raise BadGateway("reply_too_large", message)


def too_many_values(target: Target) -> Refusal:
    message = f"The {target.title} sent a message with more values than the gateway can filter."
    return BadGateway("reply_too_large", message)


def internal_error(request_id: str, error: BaseException) -> Refusal:
    """Log an unexpected exception, without its text, which could quote a body or a credential."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("Request %s hit a bug: %s\n%s", request_id, type(error).__name__, frames)
    return Refusal(500, "internal_error", "The gateway hit a bug. Give its operator the X-Request-Id.")
