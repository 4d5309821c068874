"""Values that a client carries for the gateway, bound to one caller and target. No lookup opens them."""

import hmac
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence

from sidecar.protocol.refusal import Refusal

_TAG_BYTES = 18


def seal(secrets: Sequence[bytes], value: str, *owner: str) -> str:
    text = urlsafe_b64encode(value.encode("utf-8", "surrogateescape")).rstrip(b"=").decode()
    return f"{text}.{_tag(_require(secrets)[0], text, owner)}"


def unseal(secrets: Sequence[bytes], sealed: str, *owner: str) -> str | None:
    """The value, or None if it was sealed for another owner or not by this fleet."""
    text, _, tag = sealed.partition(".")
    for secret in _require(secrets):
        if sealed.isascii() and hmac.compare_digest(tag, _tag(secret, text, owner)):
            return urlsafe_b64decode(text + "==").decode("utf-8", "surrogateescape")
    return None


def _tag(secret: bytes, text: str, owner: Sequence[str]) -> str:
    # Each part carries its length, so no two owners spell the same message.
    message = "".join([f"{len(part)}:{part}" for part in (*owner, text)])
    return urlsafe_b64encode(hmac.digest(secret, message.encode(), "sha256")[:_TAG_BYTES]).decode()


def _require(secrets: Sequence[bytes]) -> Sequence[bytes]:
    if not secrets:  # Not 404, which would make the client throw away a session that is still good.
        message = "This replica has not yet fetched the session key from Redis. Try again shortly."
        raise Refusal(503, "store_unavailable", message, retry_after=1)
    return secrets
