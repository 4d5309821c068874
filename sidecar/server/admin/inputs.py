"""Reading an admin request's body or query into a model. A mistake is a 400 that names the field."""

from typing import Annotated, TypeVar
from urllib.parse import parse_qsl

import orjson
from pydantic import AfterValidator, ValidationError

from sidecar.config.section import Section
from sidecar.config.values import PositiveDuration
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.refusal import Refusal
from sidecar.store.records.record import MAX_SECONDS

MAX_BODY_BYTES = 8192

_MESSAGES = {
    "missing": "is required",
    "model_type": "must be an object",
    "tuple_type": "must be a list",
    "string_type": "must be text",
    "extra_forbidden": "is not a field of this request",
}
_MAX_PROBLEMS = 5

_Model = TypeVar("_Model", bound=Section)


def text(limit: int, *, is_printable: bool = True) -> AfterValidator:
    def check(value: str) -> str:
        if not value.strip() or len(value) > limit:
            raise ValueError(f"must have 1 to {limit} characters")
        if is_printable and not value.isprintable():
            raise ValueError("must have no control character")
        return value

    return AfterValidator(check)


def _storable(seconds: float) -> float:
    if seconds > MAX_SECONDS:
        raise ValueError("must be at most 100 years; leave it out for no expiry")
    return seconds


Text = Annotated[str, text(1024)]
Lifetime = Annotated[PositiveDuration, AfterValidator(_storable)]


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(400, "malformed", f"{field}: {problem}.")


async def body(exchange: Exchange, model: type[_Model]) -> _Model:
    data = b""
    while chunk := await exchange.response.downstream.read():
        if len(data) + len(chunk) > MAX_BODY_BYTES:
            raise Refusal(413, "too_large", f"The body of this request is at most {MAX_BODY_BYTES} bytes.")
        data += chunk
    try:
        document = orjson.loads(data)
        orjson.dumps(document)  # Refuses a depth at which validating would overflow the stack.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        document = None
    if not isinstance(document, dict):
        raise invalid("body", "must be a JSON object")
    return validated(document, model)


def query(exchange: Exchange, model: type[_Model]) -> _Model:
    return validated(dict(parse_qsl(exchange.request.query)), model)


def validated(document: object, model: type[_Model]) -> _Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        problems = [
            ".".join(str(part)[:80] for part in detail["loc"])
            + f": {_MESSAGES.get(detail['type'], detail['msg'].removeprefix('Value error, '))}."
            for detail in error.errors()[:_MAX_PROBLEMS]
        ]
        raise Refusal(400, "malformed", " ".join(problems)) from None
