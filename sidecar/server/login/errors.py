"""Refusals in the form of RFC 6749, section 5.2."""

from collections.abc import Iterator
from contextlib import contextmanager

from sidecar.pipeline.exchange import Exchange, Frontend
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import StoreDown
from sidecar.store.records import CollectionFull


class OAuthError(Refusal):
    """Its `reason` is one of OAuth's error codes."""

    def __init__(self, error: str, message: str) -> None:
        super().__init__(401 if error == "invalid_client" else 400, error, message)


def error_fields(refusal: Refusal) -> dict[str, str]:
    if isinstance(refusal, OAuthError):
        error = refusal.reason
    elif refusal.status >= 500 or refusal.status == 429:
        error = "temporarily_unavailable"  # On invalid_grant, a client would throw its tokens away.
    else:
        error = "access_denied" if refusal.status == 403 else "invalid_request"
    allowed = (each for each in refusal.message if " " <= each <= "~" and each not in '"\\')
    return {"error": error, "error_description": "".join(allowed)}


class OAuthFrontend(Frontend):
    async def refuse(self, exchange: Exchange, refusal: Refusal) -> None:
        if refusal.status == 401 and "Authorization" in exchange.request.headers:
            refusal.headers["WWW-Authenticate"] = 'Basic realm="sidecar"'
        exchange.response.send_refusal(refusal, refusal.status, error_fields(refusal))


@contextmanager
def store_refusals() -> Iterator[None]:
    try:
        yield
    except StoreDown:
        message = "The store that holds sign-ins is unavailable. Try again shortly."
        raise Refusal(503, "store_unavailable", message, retry_after=1) from None
    except CollectionFull:
        message = "The gateway holds as many sign-ins as it can. Tell its operator."
        raise Refusal(503, "records_full", message, retry_after=60) from None
