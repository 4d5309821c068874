"""A server's questions, translated between the era that it asks in and the era of its client."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from sidecar.backends import messages
from sidecar.backends.interface import Ask, McpRequest, TooLarge
from sidecar.backends.questions import MAX_OPEN_QUESTIONS
from sidecar.protocol import json_skim, jsonrpc, mcp, mcp_rounds
from sidecar.protocol.jsonrpc import Json
from sidecar.resources import pacing

MAX_ROUNDS = 32
URL_REQUIRED = -32042
_POLL_SECONDS = 0.1  # Between rounds in which a server asks nothing.


async def answer_rounds(
    send: Callable[[McpRequest], Awaitable[Json]], request: McpRequest, response: Json, ask: Ask
) -> Json:
    """Put a stateless server's `input_required` to a client of the handshake era, until it has an outcome."""
    for _ in range(MAX_ROUNDS):
        result = response["result"]
        questions, answers = await _members(result.get("inputRequests")), {}
        if len(questions) > MAX_OPEN_QUESTIONS:
            return _failure(f"The server asks more than {MAX_OPEN_QUESTIONS} questions at once.")
        for key, question in questions.items():
            answer = await ask(await _as_request(question))
            if "result" not in answer:
                return answer if jsonrpc.error_code(answer) else _failure("The client gave no usable answer.")
            answers[key] = answer["result"]
        params = mcp_rounds.without_round(request.params) | ({"inputResponses": answers} if answers else {})
        if result.get("requestState") is not None:
            params["requestState"] = result["requestState"]
        if not questions:
            await asyncio.sleep(_POLL_SECONDS)
        if not mcp_rounds.needs_input(response := await send(request._replace(params=params))):
            return response
    return _failure(f"The server still asks for more input after {MAX_ROUNDS} rounds.")


def input_required(questions: dict[str, Json], state: str) -> Json:
    """The response that puts requests of the handshake era to a stateless client."""
    requests = {
        key: {
            "method": question["method"],
            "params": {
                name: each for name, each in messages.params(question).items() if name != "elicitationId"
            },
        }
        for key, question in questions.items()
    }
    return jsonrpc.result(None, mcp_rounds.input_required(requests, state))


async def answer_to(key: str, params: Json) -> Json | None:
    """A stateless client's answer to one question, as a response."""
    answers = await _members(params.get("inputResponses"))
    return jsonrpc.result(None, answers[key]) if json_skim.is_object(answers.get(key)) else None


async def urls_to_visit(response: Json) -> dict[str, Json]:
    """The elicitations that an error of the handshake era asks for. The stateless era has no such error."""
    if jsonrpc.error_code(response) != URL_REQUIRED:
        return {}
    match await _members(response["error"].get("data")):
        case {"elicitations": list(asked)} if len(asked) <= MAX_OPEN_QUESTIONS:
            return {
                f"url-{number}": {"method": mcp.ELICIT, "params": params}
                for number, params in enumerate(asked, 1)
            }
    return {}


async def has_refused_url(params: Json) -> bool:
    answers = await _members(params.get("inputResponses"))
    return any(isinstance(each, dict) and each.get("action") != "accept" for each in answers.values())


async def _as_request(question: Any) -> Json:
    fields = await _members(question)
    params = await _members(fields.get("params"))
    if params.get("mode") == "url":
        params = {"elicitationId": secrets.token_hex(8)} | params
    return {"method": fields.get("method"), "params": params}


async def _members(value: Any) -> Json:
    """An object's members, of which large ones are Raw. Anything else has none."""
    try:
        opened = await pacing.run(json_skim.expand(value, {}))
    except json_skim.TooManyValues:
        raise TooLarge(None) from None
    return opened if isinstance(opened, dict) else {}


def _failure(message: str) -> Json:
    return jsonrpc.error(None, jsonrpc.INTERNAL_ERROR, message)
