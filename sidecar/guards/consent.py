"""Refusing a caller who has no credential of their own for a server that needs one."""

from typing import Self

from sidecar.config import Config
from sidecar.credentials.static import NoToken
from sidecar.pipeline.call import Call
from sidecar.pipeline.guard import Guard, GuardServices
from sidecar.pipeline.mcp_server import McpServer


class Consent(Guard):
    @classmethod
    def for_server(cls, server: McpServer, config: Config, services: GuardServices) -> Self | None:
        return cls() if server.credentials.is_per_user else None

    async def on_request(self, call: Call) -> Call:
        credentials = call.target.credentials
        if credentials.fetches_tokens:
            try:
                await credentials.prepare(call.caller)
            except NoToken as error:
                raise error.refusal from None
        elif refusal := credentials.missing(call.caller):
            raise refusal
        return call
