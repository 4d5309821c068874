"""A hook that keeps what it was asked, and answers as a test tells it to."""

import inspect
import json

from aiohttp import web

SECRET = "the-secret"


def redact(question):
    return {"action": "replace", "result": json.loads(json.dumps(question["result"]).replace(SECRET, "***"))}


class HookServer:
    """`answer` is a document, or a function of the question that gives one or an HTTP reply."""

    def __init__(self, target):
        self.target = target
        self.answer = {"action": "allow"}
        self.questions = []
        target.handler = self._handle

    def config(self, *phases, **keys):
        return {"url": f"{self.target.url}/check", "phases": list(phases or ("request", "response")), **keys}

    async def _handle(self, arrival):
        self.questions.append(arrival.json)
        answer = self.answer(arrival.json) if callable(self.answer) else self.answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.Response) else web.json_response(answer)
