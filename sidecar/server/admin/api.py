"""The routes under `/admin/api`. Each reads its input, calls `Control`, and answers in JSON."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol import jsonrpc
from sidecar.server import access
from sidecar.server.admin import answers, blocks, changes, inputs, users
from sidecar.server.admin.calls import CallQuery
from sidecar.server.admin.control import Control
from sidecar.server.admin.explain import ExplainQuery
from sidecar.server.admin.keys import NewKey
from sidecar.server.admin.reset import Reset
from sidecar.server.router import Route
from sidecar.server.slices import send_pieces

_JSON = "application/json"
_AUDIT_IS_OFF = "audit.calls is off, so calls are not being kept."


class AdminApi:
    def __init__(self, control: Control) -> None:
        self._control = control

    def routes(self) -> list[Route]:
        return [
            Route("/admin/api/targets", self._targets, access.ADMIN),
            Route("/admin/api/usage", self._usage, access.ADMIN),
            Route("/admin/api/blocks", self._blocks, access.ADMIN),
            _change("POST", "/admin/api/blocks", self._block),
            _change("DELETE", "/admin/api/blocks/([^/]+)", self._unblock),
            Route("/admin/api/keys", self._keys, access.ADMIN),
            _change("POST", "/admin/api/keys", self._create_key),
            _change("DELETE", "/admin/api/keys/([^/]+)", self._delete_key),
            _change("POST", "/admin/api/reset", self._reset),
            Route("/admin/api/explain", self._explain, access.ADMIN),
            Route("/admin/api/changes", self._changes, access.ADMIN),
            Route("/admin/api/calls", self._calls, access.ADMIN),
            Route("/admin/api/ignored", self._ignored, access.ADMIN),
            _change("DELETE", "/admin/api/ignored/([^/]+)", self._remove_ignored),
        ]

    async def _targets(self, exchange: Exchange) -> None:
        await self._control.status.catch_up()
        await send_pieces(exchange, _JSON, self._target_pieces(exchange.snapshot))

    async def _target_pieces(self, snapshot: Snapshot) -> AsyncIterator[bytes]:
        for prefix, targets in ((b'{"mcpServers":', snapshot.servers), (b',"agents":', snapshot.agents)):
            async for piece in answers.array(
                prefix, self._control.status.targets(targets.values(), snapshot)
            ):
                yield piece
        yield b"}"

    async def _usage(self, exchange: Exchange) -> None:
        await send_pieces(exchange, _JSON, self._usage_pieces(exchange.snapshot))

    async def _usage_pieces(self, snapshot: Snapshot) -> AsyncIterator[bytes]:
        status = self._control.status
        async for piece in answers.array(b'{"users":', status.usage(await users.everyone(snapshot))):
            yield piece
        async for piece in answers.array(b',"groups":', status.usage(users.groups(snapshot))):
            yield piece
        yield b',"total":%b}' % jsonrpc.dump(await status.total())

    async def _blocks(self, exchange: Exchange) -> None:
        records = await self._control.blocks.all(exchange.snapshot)
        exchange.response.send_json({"blocks": await answers.listed(records, blocks.describe)})

    async def _block(self, exchange: Exchange) -> None:
        wanted = await inputs.body(exchange, blocks.NewBlock)
        answers.send_done(exchange, await self._control.blocks.create(exchange, wanted))

    async def _unblock(self, exchange: Exchange, id: str) -> None:
        answers.send_done(exchange, await self._control.blocks.delete(exchange, id))

    async def _keys(self, exchange: Exchange) -> None:
        keys = self._control.keys
        listed = await answers.listed(await keys.all(), partial(keys.describe, exchange.snapshot))
        exchange.response.send_json({"keys": listed})

    async def _create_key(self, exchange: Exchange) -> None:
        wanted = await inputs.body(exchange, NewKey)
        answers.send_done(exchange, await self._control.keys.create(exchange, wanted))

    async def _delete_key(self, exchange: Exchange, id: str) -> None:
        answers.send_done(exchange, await self._control.keys.delete(exchange, id))

    async def _reset(self, exchange: Exchange) -> None:
        wanted = await inputs.body(exchange, Reset)
        answers.send_done(exchange, await self._control.resets.reset(exchange, wanted))

    async def _explain(self, exchange: Exchange) -> None:
        query = inputs.query(exchange, ExplainQuery)
        exchange.response.send_json(await self._control.explainer.explain(exchange.snapshot, query))

    async def _changes(self, exchange: Exchange) -> None:
        records, following = await self._control.changes.page(inputs.query(exchange, changes.ChangeQuery))
        listed = await answers.listed(records, changes.describe)
        exchange.response.send_json({"changes": listed, "next": following})

    async def _calls(self, exchange: Exchange) -> None:
        found = await self._control.calls.search(exchange.snapshot, inputs.query(exchange, CallQuery))
        warnings = [] if exchange.snapshot.config.audit.calls else [_AUDIT_IS_OFF]
        exchange.response.send_json(found | answers.warn(exchange, warnings))

    async def _ignored(self, exchange: Exchange) -> None:
        exchange.response.send_json({"ignored": await self._control.ignored.all(exchange.snapshot)})

    async def _remove_ignored(self, exchange: Exchange, id: str) -> None:
        answers.send_done(exchange, await self._control.ignored.remove(exchange, id))


def _change(method: str, pattern: str, handler: Callable[..., Awaitable[None]]) -> Route:
    """It is never shed, because a block may be what ends the overload."""
    return Route(pattern, handler, access.ADMIN_WRITE, [method], may_be_shed=False)
