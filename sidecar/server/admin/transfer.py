"""`GET /admin/api/export` and `POST /admin/api/import`. An export has keys' digests, so both need `write`."""

import io
from typing import Annotated

from sidecar.config.section import Section
from sidecar.config.values import matching
from sidecar.pipeline.exchange import Exchange
from sidecar.protocol.headers import Headers
from sidecar.protocol.refusal import Refusal
from sidecar.resources import pacing
from sidecar.server import access
from sidecar.server.admin import answers, changes, inputs
from sidecar.server.admin.changes import Changes, Done
from sidecar.server.router import Route
from sidecar.store.interface import StoreDown
from sidecar.store.records import Records, TransferError, export_records, import_records

_HEADERS = {"Content-Type": "application/jsonl", "Cache-Control": "no-store"}
_CHUNK_BYTES = 64 * 1024
_MAX_BLANK_LINES = 10_000  # They are skipped in one step of the event loop.
_MIN_RECORD_BYTES = 64


class _Import(Section):
    # To sign would let an admin forge any record, so that is left to whoever has the key itself.
    unauthenticated: Annotated[
        str, matching("refuse|skip", "must be refuse or skip; to sign, run `sidecar import` with --config")
    ] = "refuse"


class Transfer:
    def __init__(self, records: Records, changes: Changes) -> None:
        self._records = records
        self._changes = changes

    def routes(self) -> list[Route]:
        return [
            Route("/admin/api/export", self._export, access.ADMIN_WRITE, ["GET"]),
            Route("/admin/api/import", self._import, access.ADMIN_WRITE, ["POST"]),
        ]

    async def _export(self, exchange: Exchange) -> None:
        """A failure after the first chunk cuts the reply off, and the file then lacks its last line."""
        chunk = bytearray()
        try:
            async for line in export_records(self._records.storage):
                chunk += line
                if len(chunk) >= _CHUNK_BYTES:
                    await _send(exchange, bytes(chunk))
                    chunk.clear()
                await pacing.checkpoint()
        except StoreDown:
            raise changes.records_unreadable() from None
        except TransferError as error:
            raise Refusal(503, "store_unavailable", f"{error}.") from None
        await _send(exchange, bytes(chunk))
        exchange.response.downstream.end()

    async def _import(self, exchange: Exchange) -> None:
        skips = inputs.query(exchange, _Import).unauthenticated == "skip"
        keys = exchange.snapshot.config.record_keys
        file = await _read_file(exchange)
        await self._changes.catch_up()
        try:
            with changes.storing():
                result = await import_records(
                    self._records.storage, file, keys, unauthenticated="skip" if skips else "refuse"
                )
        except TransferError as error:
            raise inputs.invalid("body", str(error)) from None
        warnings = await self._changes.write(exchange, "import", result._asdict())
        await self._changes.catch_up()
        answers.send_done(exchange, Done(warnings, result._asdict()))


async def _send(exchange: Exchange, chunk: bytes) -> None:
    response = exchange.response
    if not response.has_begun:
        response.begin(200, Headers(_HEADERS))
    if chunk:
        response.downstream.write(chunk)
        await exchange.drain()


async def _read_file(exchange: Exchange) -> io.BytesIO:
    file, lines, limit = io.BytesIO(), 0, exchange.snapshot.config.max_body_bytes
    while chunk := await exchange.response.downstream.read():
        size, lines = file.tell() + len(chunk), lines + chunk.count(b"\n")
        if size > limit:
            message = f"The file is above maxBodyBytes, which is {limit}. Run `sidecar import` with --config."
            raise Refusal(413, "too_large", message)
        if lines > _MAX_BLANK_LINES + size // _MIN_RECORD_BYTES:
            raise inputs.invalid("body", "is not an export of records; its lines are too short")
        exchange.reserve(size)
        file.write(chunk)
    file.seek(0)
    return file
