"""The agents of sdk_a2a_script on the official A2A server, 1.x."""

from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.support.sdk_a2a_script import CARD_BASICS, INNER_HOST, placements, work
from tests.support.sdk_serving import serve


class Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await work(context.get_user_input(), updater, new_text_part)

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def build_card(name, place):
    urls = {"JSONRPC": place.origin + place.rpc, "HTTP+JSON": place.origin + place.rest, "GRPC": INNER_HOST}
    return AgentCard(
        name=name,
        capabilities=AgentCapabilities(streaming=True, extended_agent_card=True),
        supported_interfaces=[
            AgentInterface(protocol_binding=binding, protocol_version="1.0", url=url)
            for binding, url in urls.items()
        ],
        **CARD_BASICS,
    )


def build_app(address):
    routes = []
    for place in placements(address):
        card, extended = build_card("public", place), build_card("extended", place)
        handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card, extended_agent_card=extended)
        routes += create_agent_card_routes(card, card_url=place.card)
        routes += create_jsonrpc_routes(handler, place.rpc)
        routes += create_rest_routes(handler, path_prefix=place.rest)
    # A mount for tenants matches every path, so it would hide the routes after it.
    return Starlette(routes=[route for route in routes if not isinstance(route, Mount)])


if __name__ == "__main__":
    serve(build_app)
