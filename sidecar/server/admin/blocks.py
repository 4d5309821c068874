"""Listing, making and lifting blocks."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from sidecar.auth import fingerprints, globs
from sidecar.auth.blocks import FIELDS, Block
from sidecar.config import Config
from sidecar.config.callers import ToolGlob
from sidecar.config.rule_warnings import pattern_warnings
from sidecar.config.section import Section
from sidecar.config.values import matching
from sidecar.pipeline.exchange import Exchange
from sidecar.pipeline.snapshot import Snapshot
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import changes, inputs
from sidecar.server.admin.changes import Changes, Done
from sidecar.store.records import Record

_MAX_DOUBTS = 3

KeyId = Annotated[
    str,
    matching(
        f"[0-9a-f]{{{fingerprints.KEY_ID_LENGTH}}}",
        f"must be the {fingerprints.KEY_ID_LENGTH} hex digits that the access log shows, not the key",
    ),
]


class NewBlock(Section):
    user: inputs.Text | None = None
    issuer: inputs.Text | None = None
    key_id: KeyId | None = None
    server: inputs.Text | None = None
    agent: inputs.Text | None = None
    tool: Annotated[ToolGlob, inputs.text(256)] | None = None
    reason: Annotated[str, inputs.text(1000, is_printable=False)] | None = None
    expires_in: inputs.Lifetime | None = None


class BlockChanges:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes

    async def all(self, snapshot: Snapshot) -> list[Record]:
        await self._changes.catch_up_if_possible()
        return changes.oldest_first(iter(snapshot.controls.blocks.collection))

    async def create(self, exchange: Exchange, wanted: NewBlock) -> Done:
        value = wanted.model_dump(by_alias=True, exclude_none=True, exclude={"expires_in"})
        if value.keys().isdisjoint(FIELDS):
            raise inputs.invalid(
                "body", f"an empty block would match everything; set one of {', '.join(FIELDS)}"
            )
        _check_can_match(wanted, exchange.snapshot)
        if wanted.reason is None:
            raise inputs.invalid("reason", "is required; blocked callers are shown it")
        record = exchange.snapshot.controls.blocks.collection.new(
            value | {"createdBy": exchange.caller.name}, expires_in=wanted.expires_in
        )
        block = Block(record)
        if block.is_total and block.covers_caller(exchange.caller):
            field = "keyId" if wanted.key_id else "user" if wanted.user else "issuer"
            raise inputs.invalid(field, "would shut you yourself out of the admin API; ask another admin")
        warnings = await self._changes.write(exchange, "block", describe(record), add=[record])
        warnings += islice(_doubts(wanted, exchange.snapshot.config), _MAX_DOUBTS)
        return Done(warnings, describe(record))

    async def delete(self, exchange: Exchange, id: str) -> Done:
        await self._changes.catch_up()
        record = find(exchange.snapshot, id)
        return Done(await self._changes.write(exchange, "unblock", describe(record), delete=[record]))


def find(snapshot: Snapshot, id: str) -> Record:
    if record := snapshot.controls.blocks.collection.get(id):
        return record
    raise Refusal(404, "unknown_record", "No block has this id. GET /admin/api/blocks lists them.")


def _check_can_match(wanted: NewBlock, snapshot: Snapshot) -> None:
    """A block that can never match would leave an incident running, with its operator none the wiser."""
    for field, name, known in (
        ("server", wanted.server, snapshot.servers),
        ("agent", wanted.agent, snapshot.agents),
        ("issuer", wanted.issuer, snapshot.authenticator.verifier.issuers),
    ):
        if name and name not in known:
            raise inputs.invalid(field, f"the configuration has no {field} {name[:80]!r}")
    if wanted.agent and (wanted.server or wanted.tool):
        raise inputs.invalid("agent", "no call to an agent has a server or a tool; make two blocks")
    if wanted.server and wanted.tool and not globs.may_match_tools_of(wanted.tool, wanted.server):
        raise inputs.invalid("tool", f"matches no tool of the server {wanted.server!r}")


def _doubts(wanted: NewBlock, config: Config) -> Iterator[str]:
    """Why the block may miss. It is stored all the same, because users and tools need not be known."""
    for entry in config.users.inline:
        if entry.subject and wanted.user == entry.name != entry.subject:
            yield (
                f"user: a token is matched by its sub or userClaim, not by the name of its entry; "
                f"to be sure, block {entry.subject!r}."
            )
    if wanted.tool:
        yield from (f"tool: {doubt}." for doubt in pattern_warnings(config, wanted.tool))


def describe(record: Record) -> Json:
    return {"id": record.id, **record.value, **changes.lifetime(record)}
