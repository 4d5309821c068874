"""The forms that change something. Each is shown by a GET, and carried out at most once by a POST."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from sidecar.auth import fingerprints
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import blocks, changes, ignored, inputs
from sidecar.server.admin.changes import Done
from sidecar.server.admin.control import Control
from sidecar.server.admin.keys import NewKey
from sidecar.server.admin.pages.frame import Frame, filled
from sidecar.server.admin.reset import Reset
from sidecar.server.pages import sessions
from sidecar.server.pages.forms import read_form, read_query
from sidecar.store.interface import StoreDown
from sidecar.store.records import Records

MAX_SENT_FORMS = 100_000
_LIMITS = "limits."

Fields = dict[str, str]


class Action(NamedTuple):
    """Its template shows the form, or with `done` the result. `subject` finds what the form is about."""

    template: str
    run: Callable[[Exchange, Fields], Awaitable[Done]]
    subject: Callable[[Exchange, Fields], Awaitable[Json]] | None = None


class ActionPages:
    def __init__(self, frame: Frame, control: Control, records: Records) -> None:
        self._frame = frame
        self._control = control
        self._sent = records.lookup("sent-forms", max_size=MAX_SENT_FORMS)
        self.by_path = {
            "blocks/new": Action("block", self._block),
            "blocks/lift": Action("unblock", self._unblock, self._find_block),
            "keys/new": Action("key", self._create_key),
            "keys/delete": Action("delete_key", self._delete_key, self._find_key),
            "reset": Action("reset", self._reset),
            "ignored/remove": Action("remove_ignored", self._remove_ignored, self._find_ignored),
        }

    async def show(self, action: Action, exchange: Exchange) -> None:
        await self._form(action, exchange, read_query(exchange))

    async def submit(self, action: Action, exchange: Exchange) -> None:
        """The result is the answer to the POST itself, so that a new key is never in a URL or stored."""
        typed = await read_form(exchange)
        mark = fingerprints.digest(typed.pop("once", "")).hex()
        try:
            done = await self._run_once(mark, action, exchange, filled(typed))
        except Refusal as refusal:
            return await self._form(action, exchange, typed, refusal)
        if done is None:
            message = "This form was already sent, so nothing was changed this time."
            return await self._frame.show(exchange, "repeated", refusal=Refusal(409, "bad_form", message))
        return await self._frame.show(exchange, action.template, typed=typed, done=done)

    async def _run_once(self, mark: str, action: Action, exchange: Exchange, fields: Fields) -> Done | None:
        """None if any replica has had this form. Its mark outlasts the session that could resend it."""
        with changes.storing():
            if await self._sent.put_if_absent(mark, {}, sessions.MAX_SECONDS) is not None:
                return None
        try:
            return await action.run(exchange, fields)
        except Refusal as refusal:
            if refusal.status < 500:  # Nothing was changed, so it may be corrected and sent again.
                with suppress(StoreDown):
                    await self._sent.delete(mark)
            raise

    async def _form(
        self, action: Action, exchange: Exchange, typed: Fields, refusal: Refusal | None = None
    ) -> None:
        await self._frame.show(
            exchange,
            action.template,
            refusal=refusal,
            typed=typed,
            done=None,
            once=secrets.token_urlsafe(16),
            subject=await action.subject(exchange, typed) if action.subject else None,
            config=exchange.snapshot.config,
            issuers=exchange.snapshot.authenticator.verifier.issuers,
        )

    async def _block(self, exchange: Exchange, fields: Fields) -> Done:
        return await self._control.blocks.create(exchange, inputs.validated(fields, blocks.NewBlock))

    async def _find_block(self, exchange: Exchange, fields: Fields) -> Json:
        await self._control.changes.catch_up_if_possible()
        return blocks.describe(blocks.find(exchange.snapshot, fields.get("id", "")))

    async def _unblock(self, exchange: Exchange, fields: Fields) -> Done:
        return await self._control.blocks.delete(exchange, fields.get("id", ""))

    async def _create_key(self, exchange: Exchange, fields: Fields) -> Done:
        wanted: Json = {}
        for name, value in fields.items():
            if name.startswith(_LIMITS):
                wanted.setdefault("limits", {})[name.removeprefix(_LIMITS)] = value
            elif name != "limits":
                wanted[name] = value
        return await self._control.keys.create(exchange, inputs.validated(wanted, NewKey))

    async def _find_key(self, exchange: Exchange, fields: Fields) -> Json:
        await self._control.changes.catch_up_if_possible()
        return self._control.keys.describe(exchange.snapshot, self._control.keys.find(fields.get("id", "")))

    async def _delete_key(self, exchange: Exchange, fields: Fields) -> Done:
        return await self._control.keys.delete(exchange, fields.get("id", ""))

    async def _find_ignored(self, exchange: Exchange, fields: Fields) -> Json:
        return ignored.describe(await self._control.ignored.find(exchange.snapshot, fields.get("id", "")))

    async def _remove_ignored(self, exchange: Exchange, fields: Fields) -> Done:
        return await self._control.ignored.remove(exchange, fields.get("id", ""))

    async def _reset(self, exchange: Exchange, fields: Fields) -> Done:
        return await self._control.resets.reset(exchange, inputs.validated(fields, Reset))
