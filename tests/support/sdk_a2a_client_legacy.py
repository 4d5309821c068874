"""The official A2A client, 0.3, with the same methods as sdk_a2a_client."""

import contextlib

from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.types import TaskIdParams, TaskQueryParams, TaskStatusUpdateEvent
from a2a.utils import get_artifact_text, get_message_text

from tests.support.sdk_a2a_script import confined_http_client


def summary(task):
    answer = "".join(map(get_artifact_text, task.artifacts or []))
    return {"id": task.id, "state": task.status.state.value, "answer": answer}


class Session:
    def __init__(self, client, card, report):
        self._client, self._card, self._report = client, card, report

    async def card(self):
        return self._card.model_dump(mode="json", exclude_none=True)

    async def extended_card(self):
        return (await self._client.get_card()).model_dump(mode="json", exclude_none=True)

    async def send(self, text):
        return await self._follow(self._client.send_message(create_text_message_object(content=text)))

    async def resubscribe(self, id):
        return await self._follow(self._client.resubscribe(TaskIdParams(id=id)))

    async def _follow(self, replies):
        async for task, update in replies:
            said = update.status.message if isinstance(update, TaskStatusUpdateEvent) else None
            if said and said.parts:
                self._report({"task": task.id, "text": get_message_text(said)})
        return summary(task)

    async def get_task(self, id):
        return summary(await self._client.get_task(TaskQueryParams(id=id)))

    async def cancel_task(self, id):
        return summary(await self._client.cancel_task(TaskIdParams(id=id)))


@contextlib.asynccontextmanager
async def connect(report, url, key=None, binding="JSONRPC", streaming=True):
    async with confined_http_client(url, key) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_transports=[binding])
        yield Session(ClientFactory(config).create(card), card, report)
