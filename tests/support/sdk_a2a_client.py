"""The official A2A client, 1.x. A task is given back as its `id`, `state` and `answer`."""

import contextlib

from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_artifact_text, get_message_text, new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from google.protobuf.json_format import MessageToDict

from tests.support.sdk_a2a_script import confined_http_client


def summary(task):
    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
    return {"id": task.id, "state": state, "answer": "".join(map(get_artifact_text, task.artifacts))}


class Session:
    def __init__(self, client, card, report):
        self._client = client
        self._card = card
        self._report = report

    async def card(self):
        return MessageToDict(self._card)

    async def extended_card(self):
        return MessageToDict(await self._client.get_extended_agent_card(GetExtendedAgentCardRequest()))

    async def send(self, text):
        """Follow the task to its end, reporting each status message with the task's id."""
        request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        return await self._follow(self._client.send_message(request))

    async def resubscribe(self, id):
        """Like `send`, for a task that is under way."""
        return await self._follow(self._client.subscribe(SubscribeToTaskRequest(id=id)))

    async def _follow(self, replies):
        async for reply in replies:
            if reply.HasField("task"):
                task = reply.task
            elif reply.HasField("artifact_update"):
                task.artifacts.append(reply.artifact_update.artifact)
            else:
                task.status.CopyFrom(reply.status_update.status)
                if task.status.HasField("message"):
                    self._report({"task": task.id, "text": get_message_text(task.status.message)})
        return summary(task)

    async def get_task(self, id):
        return summary(await self._client.get_task(GetTaskRequest(id=id)))

    async def cancel_task(self, id):
        return summary(await self._client.cancel_task(CancelTaskRequest(id=id)))


@contextlib.asynccontextmanager
async def connect(report, url, key=None, binding="JSONRPC", streaming=True):
    async with confined_http_client(url, key) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding])
        yield Session(ClientFactory(config).create(card), card, report)
