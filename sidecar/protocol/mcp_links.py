"""Finding and replacing the resource URIs in a server's messages. Text and structured output are not read."""

import re
from collections.abc import Callable
from typing import Any

from sidecar.protocol import json_skim, mcp
from sidecar.protocol.json_skim import Raw, Shape, Steps, TooManyValues
from sidecar.protocol.jsonrpc import Json
from sidecar.protocol.mcp_names import APP_SCHEME

Rename = Callable[[str], str]

_OLD_APP_KEY = "ui/resourceUri"
_LISTS = ("content", "contents", "messages")
_BLOCK: Shape = {"uri": {}, "resource": {"uri": {}}}
_ITEM: Shape = {**_BLOCK, "content": _BLOCK}  # A content block, a resource's contents or a prompt's message.
_NULL = Raw(b"null")  # `rewrite_items` would leave None out.
_MAX_ITEMS_IN_ONE_STEP = 100
_PLAIN_RESULT_KEYS = frozenset(["content", "structuredContent", "isError", "resultType"])
_PLAIN_BLOCK_KEYS = frozenset(["type", "text", "data", "mimeType", "annotations"])
_URI_KEY = b'"uri"'
_find_uri_key = re.compile(_URI_KEY).search


def is_plain_result(message: Json) -> bool:
    """True for the usual result of a tool, which has only text and data, and so no URI and no task."""
    result = message.get("result")
    if not (isinstance(result, dict) and _PLAIN_RESULT_KEYS.issuperset(result) and "method" not in message):
        return False
    content = result.get("content")
    if not isinstance(content, list) or len(content) > _MAX_ITEMS_IN_ONE_STEP:
        return False
    for block in content:
        if not (isinstance(block, dict) and _PLAIN_BLOCK_KEYS.issuperset(block)):
            return False
    return result.get("resultType") != "task"


def rewrite_message(message: Json, rename: Rename) -> Steps[Json]:
    """The message with each URI replaced. It is the same object if it holds none."""
    params = message.get("params")
    if message.get("method") == "notifications/resources/updated":
        return message | {"params": _rewrite_item(rename, params)}
    key = "params" if str(message.get("method")).startswith(mcp.TASK_NOTIFICATIONS) else "result"
    body = message.get(key)
    if not isinstance(body, dict):
        return message
    changes = yield from _changes(body, rename)
    if json_skim.is_object(body.get("result")):  # A finished task of the stateless revision.
        inner = yield from json_skim.expand(body["result"], {"_meta": {}})
        if inner_changes := (yield from _changes(inner, rename)):
            changes["result"] = inner | inner_changes
    return message | {key: body | changes} if changes else message


def app_uri(meta: object) -> str | None:
    """The page of an MCP App that a `_meta` names, in either spelling."""
    if not isinstance(meta, dict):
        return None
    ui = meta.get("ui")
    uri = (ui.get("resourceUri") if isinstance(ui, dict) else None) or meta.get(_OLD_APP_KEY)
    return uri if isinstance(uri, str) else None


def rewrite_meta(meta: Any, rename: Rename) -> Any:
    """Replace an app's page, also under a host's own key. It is the same object if it names none."""
    if not isinstance(meta, dict):
        return meta
    changes: Json = {
        key: rename(value)
        for key, value in meta.items()
        if isinstance(value, str) and (key == _OLD_APP_KEY or value.startswith(APP_SCHEME))
    }
    ui = json_skim.load(meta.get("ui")) if _is_short(meta.get("ui")) else None
    if isinstance(ui, dict) and isinstance(ui.get("resourceUri"), str):
        changes["ui"] = ui | {"resourceUri": rename(ui["resourceUri"])}
    return meta | changes if changes else meta


def _changes(result: Json, rename: Rename) -> Steps[Json]:
    changes: Json = {}
    for key in _LISTS:
        if (items := result.get(key)) is None:
            continue
        if isinstance(items, list) and len(items) <= _MAX_ITEMS_IN_ONE_STEP:
            if (new := [_rewrite_item(rename, item) for item in items]) != items:
                changes[key] = new
        elif json_skim.is_array(items) and (yield from _may_hold_uri(items)):
            try:
                changes[key] = yield from json_skim.rewrite_items(
                    items, _ITEM, lambda item: _NULL if item is None else _rewrite_item(rename, item)
                )
            except TooManyValues:  # The result is still of use to a client that follows no link.
                continue
    if (meta := rewrite_meta(result.get("_meta"), rename)) is not result.get("_meta"):
        changes["_meta"] = meta
    return changes


def _rewrite_item(rename: Rename, item: Any, inner: tuple[str, ...] = ("content", "resource")) -> Any:
    if not isinstance(item, dict):
        return item
    if isinstance(item.get("uri"), str):
        return item | {"uri": rename(item["uri"])}
    for depth, key in enumerate(inner, 1):
        if key in item and (new := _rewrite_item(rename, item[key], inner[depth:])) is not item[key]:
            return item | {key: new}
    return item


def _may_hold_uri(items: Any) -> Steps[bool]:
    """Spares a large result without links from being taken apart and copied."""
    if not isinstance(items, Raw):
        return True
    for start in range(0, len(items.text), json_skim.WINDOW_BYTES):
        if _find_uri_key(items.text, start, start + json_skim.WINDOW_BYTES + len(_URI_KEY)):
            return True
        yield
    return False


def _is_short(value: object) -> bool:
    return not isinstance(value, Raw) or len(value.text) <= json_skim.MAX_LOADED_VALUES
