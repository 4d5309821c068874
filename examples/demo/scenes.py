"""The scenes, in the order of SCENES. A scene's docstring is its title, and it checks what it shows."""

import asyncio
import itertools
import json
import time

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest
from mcp import Client, MCPError
from mcp.client.oauth import BearerAuth

from examples.demo.narration import check, show
from examples.demo.stage import Stage

# These match examples/sidecar.yaml.
TRAVEL_APP_KEY = "demo-travel-app-key"
REPORT_BOT_KEY = "demo-report-bot-key"
REPORT_BOT_LIMIT = 3
LOOP_LIMIT = 3
OPS_KEY = "demo-ops-key"
BREAKER_THRESHOLD = 5


def weather_client(replica: str, key: str = TRAVEL_APP_KEY) -> Client:
    # Validating a result would list the tools first, and so make each call two requests.
    return Client(f"{replica}/mcp/weather", auth=BearerAuth(key), validate_tool_results=False)


async def ask_forecast(client: Client, city: str) -> str:
    return (await client.call_tool("forecast", {"city": city})).content[0].text


async def call_a_tool(stage: Stage) -> None:
    """An MCP client lists the tools and calls one"""
    show("connect", f"{stage.replicas[0]}/mcp/weather, as travel-app")
    async with weather_client(stage.replicas[0]) as client:
        for tool in (await client.list_tools()).tools:
            show(f"tool {tool.name}", tool.description)
        answer = await ask_forecast(client, "Lisbon")
    show("forecast Lisbon", answer)
    check("sunny" in answer, "the server's answer came back through the gateway")


async def watch_progress(stage: Stage) -> None:
    """Progress arrives as the server sends it"""
    arrivals = []

    def arrived(text: str) -> None:
        arrivals.append(time.monotonic() - began)
        show(f"after {arrivals[-1]:.1f} s", text)

    async def on_progress(done: float, total: float | None, message: str | None) -> None:
        arrived(f"{done:.0f}/{total:.0f} {message}")

    async with weather_client(stage.replicas[-1]) as client:
        began = time.monotonic()
        result = await client.call_tool("survey", progress_callback=on_progress)
        arrived(result.content[0].text)
    lead = arrivals[-1] - arrivals[0]
    check(lead > 0.4, f"the first report came {lead:.1f} s before the result")


async def talk_to_the_agent(stage: Stage) -> None:
    """An A2A client reads the agent's card and gives it a task"""
    url = f"{stage.replicas[0]}/a2a/planner"
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {TRAVEL_APP_KEY}"}, timeout=30) as http:
        own_card = await A2ACardResolver(http, stage.agent_url).get_agent_card()
        card = await A2ACardResolver(http, url).get_agent_card()
        show("its own card", own_card.supported_interfaces[0].url)
        show("via the gateway", card.supported_interfaces[0].url)
        check(card.supported_interfaces[0].url.startswith(url), "the card keeps the client on the gateway")

        client = ClientFactory(ClientConfig(httpx_client=http)).create(card)
        request = SendMessageRequest(message=new_text_message("Lisbon", role=Role.ROLE_USER))
        show("client", "Lisbon")
        said = []
        async for reply in client.send_message(request):
            if text := get_stream_response_text(reply):
                said.append(text)
                show(card.name, text)
    check(any("A day in Lisbon" in text for text in said), "the agent streamed its work and its plan")


async def hit_a_limit(stage: Stage) -> None:
    """A caller reaches its limit, and is told why"""
    show("report-bot", f"may make {REPORT_BOT_LIMIT} requests a minute")
    minute = time.time() // 60
    passed, refusal = 0, ""
    # Enough calls to reach the limit even if a new minute starts the count again.
    turns = itertools.islice(itertools.cycle(enumerate(stage.replicas, start=1)), 2 * REPORT_BOT_LIMIT + 1)
    for number, replica in turns:
        async with weather_client(replica, REPORT_BOT_KEY) as client:
            try:
                show(f"replica {number}", await ask_forecast(client, "Oslo"))
                passed += 1
            except MCPError as error:
                refusal = str(error)
                show(f"replica {number}", refusal, style="yellow")
                break
    check("report-bot" in refusal and "Retry in" in refusal, "the client can read who hit what, and the wait")
    if passed > REPORT_BOT_LIMIT and time.time() // 60 > minute:
        show("note", "a new minute began on the way, so the count started again")
    else:
        where = "across both replicas" if len(stage.replicas) > 1 else "in this minute"
        check(passed == REPORT_BOT_LIMIT, f"exactly {REPORT_BOT_LIMIT} calls passed {where}")


async def break_a_loop(stage: Stage) -> None:
    """An agent repeats a rejected call, and the loop is broken"""
    show("travel-app", "asks for the forecast in Atlantis, again and again")
    opened = []
    for number, replica in itertools.islice(itertools.cycle(enumerate(stage.replicas, 1)), LOOP_LIMIT + 1):
        async with weather_client(replica) as client:
            answer = await ask_forecast(client, "Atlantis")
        opened.append("circuit_open" in answer)
        if opened[-1]:
            told = json.loads(answer)
            answer = f"{told['error']}: {told['message']}"
        show(f"replica {number}", answer, style="yellow" if opened[-1] else "")
    check(opened == [False, False, True, True], "two rejections passed, and the third opened the circuit")
    show("its advice", told["remediate"])
    check(f"{LOOP_LIMIT} times" in told["message"], "the fourth call never reached the server")
    async with weather_client(stage.replicas[0]) as client:
        show("forecast Quito", answer := await ask_forecast(client, "Quito"))
    check("showers" in answer, "a call with other arguments went through")


async def approve_a_call(stage: Stage) -> None:
    """A dangerous call waits for a person, whose approval runs it once"""
    approvals = f"{stage.replicas[-1]}/v1/approvals"

    async def decided(client: Client, ops: httpx.AsyncClient, decision: str, comment: str) -> str:
        is_held = asyncio.Event()

        async def on_progress(done: float, total: float | None, message: str | None) -> None:
            if not is_held.is_set():
                show("replica 1", message or "", style="yellow")
                is_held.set()

        async with asyncio.TaskGroup() as group:
            calling = group.create_task(
                client.call_tool("storm_warning", {"city": "Oslo"}, progress_callback=on_progress)
            )
            await is_held.wait()
            request = (await ops.get(approvals)).json()["approvals"][0]
            show("ops sees", f"{request['user']} wants {request['tool']} {json.dumps(request['arguments'])}")
            await ops.post(f"{approvals}/{request['id']}", json={"decision": decision, "comment": comment})
            show("ops decides", f"{decision}, at replica {len(stage.replicas)}")
        return calling.result().content[0].text

    async with (
        weather_client(stage.replicas[0]) as client,
        httpx.AsyncClient(headers={"x-api-key": OPS_KEY}, timeout=30) as ops,
    ):
        show("travel-app", "calls storm_warning for Oslo")
        show("result", answer := await decided(client, ops, "approve", ""))
        check("sirens are sounding" in answer, "the call ran once it was approved")
        show("travel-app", "makes the same call again")
        told = json.loads(await decided(client, ops, "deny", "Oslo has been warned."))
        show("result", f"{told['error']}: {told['message']}", style="yellow")
        check(told["error"] == "approval_denied", "the approval was spent, and the second call did not run")


async def lose_the_server(stage: Stage) -> None:
    """The MCP server dies, and its breaker opens for the whole fleet"""

    async def failure_of(client: Client) -> str:
        try:
            return await ask_forecast(client, "Oslo")
        except MCPError as error:
            return str(error)

    witness = f"replica {len(stage.replicas)}"
    async with weather_client(stage.replicas[0]) as client:
        stage.stop_mcp_server()
        show("MCP server", "killed")
        for _ in range(BREAKER_THRESHOLD):
            show("replica 1", await failure_of(client), style="yellow")

    async with httpx.AsyncClient(base_url=stage.replicas[-1], timeout=30) as http:
        await asyncio.sleep(1)  # The longest that news takes to reach every replica.
        page = (await http.get("/admin/api/targets", headers={"x-api-key": OPS_KEY})).json()
    health, breaker = (page["mcpServers"][0][part]["state"] for part in ("health", "breaker"))
    show(witness, f"admin API: weather is {health}, and its breaker is {breaker}")
    knower = f"{witness} saw none of the failures, and" if len(stage.replicas) > 1 else "the gateway"
    check((health, breaker) == ("unhealthy", "open"), f"{knower} knows that the server is down")


SCENES = [
    call_a_tool,
    watch_progress,
    talk_to_the_agent,
    hit_a_limit,
    break_a_loop,
    approve_a_call,
    lose_the_server,
]
