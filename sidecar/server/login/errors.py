"""Refusals in the form of RFC 6749, section 5.2."""

from contextlib import AbstractContextManager

from sidecar.pipeline.exchange import Exchange, Frontend
from sidecar.protocol.refusal import Refusal
from sidecar.store.refusals import as_refusals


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


def store_refusals() -> AbstractContextManager[None]:
    return as_refusals(
        down="The store that holds sign-ins is unavailable. Try again shortly.",
        full="The gateway holds as many sign-ins as it can. Tell its operator.",
    )
