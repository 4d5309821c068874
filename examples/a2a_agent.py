"""An ordinary A2A agent on the official SDK. It knows nothing about the gateway.

Usage: python examples/a2a_agent.py [PORT]
"""

import asyncio
import socket
import sys

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette


class TripPlanner(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        for step in ("Looking at the map", "Choosing a route"):
            await updater.start_work(updater.new_agent_message([new_text_part(step)]))
            await asyncio.sleep(0.3)
        plan = f"A day in {context.get_user_input()}: the market, the old town, then dinner by the water."
        await updater.add_artifact([new_text_part(plan)], name="plan")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def build_app(url: str) -> Starlette:
    card = AgentCard(
        name="Trip planner",
        description="Plans a day in a city.",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="plan", name="Plan a day", description="Give it a city.", tags=["travel"])],
    )
    handler = DefaultRequestHandler(TripPlanner(), InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


if __name__ == "__main__":
    # Bound first, because the card must name the port even when the system picks it.
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if len(sys.argv) > 1 else 8102))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    print(f"Trip planner running on {url}", flush=True)
    uvicorn.Server(uvicorn.Config(build_app(url))).run([listener])
