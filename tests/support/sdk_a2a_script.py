"""What the A2A agents and clients of both generations have in common.

One agent is at the root, and its card names the address that it really listens on. The other is under a
path, with a card that names an inner host. Either answers in capitals, except that it works on "stall"
until the task is cancelled.
"""

import asyncio
from dataclasses import dataclass

import httpx

INNER_HOST = "planner.invalid:7000"
NESTED_PATH = "/team/planner"
CARD_PATH = "/.well-known/agent-card.json"
CARD_BASICS = {
    "description": "Answers in capitals.",
    "version": "1.0.0",
    "default_input_modes": ["text/plain"],
    "default_output_modes": ["text/plain"],
    "skills": [],
}


@dataclass(frozen=True)
class Placement:
    origin: str
    card: str
    rpc: str
    rest: str


def placements(address):
    return [
        Placement(
            f"http://{INNER_HOST}", NESTED_PATH + CARD_PATH, f"{NESTED_PATH}/rpc", f"{NESTED_PATH}/rest"
        ),
        Placement(f"http://{address}", CARD_PATH, "/", ""),
    ]


async def work(text, updater, text_part):
    await updater.start_work(updater.new_agent_message([text_part("thinking")]))
    if text == "stall":
        await asyncio.Event().wait()
    await updater.add_artifact([text_part(text.upper())])
    await updater.complete()


def confined_http_client(url, key):
    """An HTTP client that raises rather than send a request anywhere but under `url`."""

    async def stay_under_url(request):
        if not f"{request.url}/".startswith(f"{url}/"):
            raise RuntimeError(f"the client left {url} for {request.url}")

    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.AsyncClient(headers=headers, timeout=None, event_hooks={"request": [stay_under_url]})
