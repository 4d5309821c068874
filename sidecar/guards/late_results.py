"""Remembering which call a result will belong to, where it may come on another request, at any replica.

That is so over HTTP+SSE, on a resumed stream, and for a task. Clients choose their ids, so an id that is
used twice names no call at all. The result of an unknown call goes to every hook.
"""

import hashlib
import json
import math
from contextlib import suppress
from typing import Any, NamedTuple

from sidecar.auth.encryption import Cipher
from sidecar.protocol import jsonrpc, mcp
from sidecar.store.interface import Store, StoreDown

_MAX_ARGUMENT_BYTES = 4096
_PURPOSE = "hooked call"
_USED_TWICE = b"{}"


class CallOfResult(NamedTuple):
    tool: str | None = None
    arguments: Any = None


UNKNOWN = CallOfResult()


class LateResults(NamedTuple):
    """Arguments are kept only if they are small and there is an `encryptionKey`."""

    server: str
    store: Store
    cipher: Cipher

    async def remember(self, name: list[object], call: CallOfResult, seconds: float) -> None:
        """Raises StoreDown."""
        key, fields = self._key(name), {}
        if call.tool is not None and len(call.tool) <= mcp.MAX_TOOL_NAME:
            fields["tool"] = call.tool
            if self.cipher and len(text := jsonrpc.dump(call.arguments)) <= _MAX_ARGUMENT_BYTES:
                fields["arguments"] = self.cipher.encrypt(text.decode(), _PURPOSE, key)
        old, new = b"", json.dumps(fields).encode()
        while (found := await self.store.compare_and_set(key, old, new, seconds)) != old:
            old, new = found, _USED_TWICE

    async def recall(self, name: list[object], *, forget: bool = False) -> CallOfResult | None:
        """None if no call has this name, and UNKNOWN if several have or the store is down."""
        key = self._key(name)
        with suppress(StoreDown):
            if not (found := await self.store.get(key)):
                return None
            if found != _USED_TWICE:
                if forget:
                    await self.store.compare_and_set(key, found, b"", 0)
                fields = json.loads(found)
                text = self.cipher.decrypt(fields.get("arguments"), _PURPOSE, key)
                return CallOfResult(fields["tool"], jsonrpc.load(text) if text else None)
        return UNKNOWN

    def _key(self, name: list[object]) -> str:
        return f"hooked:1:{hashlib.sha256(json.dumps([self.server, *name]).encode()).hexdigest()[:32]}"


def loose_id(request_id: object) -> str:
    """The same for ids that a server may turn into one another, such as 1, 1.5 and "1"."""
    if not isinstance(request_id, str | int | float):
        return ""
    with suppress(ValueError, OverflowError):
        return str(math.trunc(float(request_id)))
    return str(request_id).partition("\0")[0].encode("ascii", "replace").decode()
