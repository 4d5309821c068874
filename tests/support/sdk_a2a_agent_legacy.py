"""The agents of sdk_a2a_script on the official A2A server, 0.3."""

from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.apps.rest.rest_adapter import RESTAdapter
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, TextPart
from a2a.utils import new_task
from starlette.applications import Starlette
from starlette.routing import Route

from tests.support.sdk_a2a_script import CARD_BASICS, INNER_HOST, placements, work
from tests.support.sdk_serving import serve


class Executor(AgentExecutor):
    def __init__(self):
        self._updaters = {}

    async def execute(self, context, event_queue):
        task = new_task(context.message)
        await event_queue.enqueue_event(task)
        updater = self._updaters[task.id] = TaskUpdater(event_queue, task.id, task.context_id)
        await work(context.get_user_input(), updater, lambda text: Part(TextPart(text=text)))

    async def cancel(self, context, event_queue):
        # The queue given here is a branch that the task's own stream never hears.
        await self._updaters[context.task_id].cancel()


def build_card(name, place):
    return AgentCard(
        name=name,
        url=place.origin + place.rpc,
        additional_interfaces=[
            AgentInterface(transport="HTTP+JSON", url=place.origin + place.rest),
            AgentInterface(transport="GRPC", url=INNER_HOST),
        ],
        capabilities=AgentCapabilities(streaming=True),
        supports_authenticated_extended_card=True,
        **CARD_BASICS,
    )


def agent_routes(place):
    card, extended = build_card("public", place), build_card("extended", place)
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore())
    yield from A2AStarletteApplication(card, handler, extended).routes(place.card, place.rpc)
    for (path, method), endpoint in RESTAdapter(card, handler, extended).routes().items():
        yield Route(place.rest + path, endpoint, methods=[method])


if __name__ == "__main__":
    serve(lambda address: Starlette(routes=[r for place in placements(address) for r in agent_routes(place)]))
