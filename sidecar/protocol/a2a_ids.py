"""Finding the ids of tasks and contexts in A2A requests and replies, however they are spelled."""

import json
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from sidecar.protocol import a2a, json_skim, jsonrpc
from sidecar.protocol.a2a import Operation, RestRoute
from sidecar.protocol.json_normalize import normalize
from sidecar.protocol.json_skim import Raw, RepeatedKeys, Shape, Skimmer, Steps, TooManyValues
from sidecar.protocol.jsonrpc import MAX_DEPTH, Json, Rpc
from sidecar.protocol.refusal import Refusal

MAX_IDS = 200  # In one request, so that one round trip looks them all up.
MAX_ID_LENGTH = 1024

_NOT_ALPHANUMERIC = re.compile(r"[^a-z0-9]+")
_NESTED_NAME = re.compile(r"[.\[\]]")
_MESSAGE_FIELDS = frozenset(["taskid", "contextid", "referencetaskids"])
_ID_FIELDS = _MESSAGE_FIELDS | {"id", "name", "parent"}
# The objects that may hold ids. `request` is the message in 0.3's protobuf.
_HOLDERS = frozenset(
    [
        "message",
        "request",
        "configuration",
        "config",
        "pushnotification",
        "pushnotificationconfig",
        "taskpushnotificationconfig",
    ]
)
_EVENT: Shape = {"id": {}, "taskId": {}, "task_id": {}, "contextId": {}, "context_id": {}}
_EVENT_WRAPPERS = (
    "task",
    "message",
    "msg",
    "statusUpdate",
    "status_update",
    "artifactUpdate",
    "artifact_update",
)


class Id(NamedTuple):
    kind: str  # "task" or "context".
    value: str


def fold(key: str) -> str:
    """One form for all the spellings that a lenient parser takes for the same field."""
    return _NOT_ALPHANUMERIC.sub("", key.upper().casefold())


class _FoldingShape(dict[str, Any]):
    def get(self, key: str, default: Any = None) -> Any:
        return super().get(fold(key), default)


def _request_shape(depth: int) -> Shape:
    holders = dict.fromkeys(_HOLDERS, _request_shape(depth - 1)) if depth else {}
    return _FoldingShape(dict.fromkeys((*_ID_FIELDS, "pagetoken"), _FoldingShape()) | holders)


_HOLDER_DEPTH = 3
_REST_SHAPE = _request_shape(_HOLDER_DEPTH)
_RPC_SHAPE = _FoldingShape(id={}, params=_REST_SHAPE)


@dataclass(slots=True)
class TaskRequest:
    """What a request does, and to what. An operation that A2A does not have is None."""

    operations: set[Operation | None] = field(default_factory=set)
    tasks: list[Id] = field(default_factory=list)  # Those that it reads, changes or continues.
    references: list[Id] = field(default_factory=list)
    contexts: list[Id] = field(default_factory=list)
    document: Any = None  # The body. Values that hold no ids may be Raw.
    ambiguity: str = ""  # Why an agent might find other ids in it, if it might.

    @property
    def ids(self) -> list[Id]:
        """The first that is on record decides the endpoint."""
        return [*self.tasks, *self.contexts, *self.references]


def read_request(route: RestRoute | None, query: str, body: bytes, rpc: Rpc | None) -> Steps[TaskRequest]:
    """The path decides the binding, since an agent routes by it before it reads the body."""
    request = TaskRequest()
    if body:
        yield from _read_document(request, body, _REST_SHAPE if route else _RPC_SHAPE)
    if route:
        request.operations.add(route.operation)
        reader = _Reader(request, has_own_id=route.operation is Operation.PUSH_SETTINGS)
        reader.add("taskid", route.task)
        reader.read_query(query, _ID_FIELDS)
        yield from reader.read_object(request.document)
        if rpc:
            request.ambiguity = "its path is of the REST binding, and its body is JSON-RPC"
    elif rpc and request.document:
        members = request.document if rpc.is_batch else [request.document]
        for message, member in zip(rpc.messages, members, strict=True):
            yield from _read_call(request, message.method or "", member)
        _Reader(request, has_own_id=False).read_query(query, _MESSAGE_FIELDS)
    else:
        request.operations.add(None)
    return request


def _read_document(request: TaskRequest, body: bytes, shape: Shape) -> Steps[None]:
    if json.detect_encoding(body) != "utf-8":
        request.ambiguity = "it is not plain UTF-8"
    try:
        # All of it is checked, since comments in a value that is skipped could hide a field.
        skimmer = Skimmer((yield from normalize(body)), MAX_DEPTH)
        document = yield from skimmer.document(shape)
    except ValueError:
        request.ambiguity = "its body is not JSON"
        return
    except TooManyValues:
        raise jsonrpc.too_wide() from None
    if skimmer.is_complete:
        request.document = document
    else:
        request.ambiguity = f"it nests deeper than {MAX_DEPTH} levels"


def _read_call(request: TaskRequest, method: str, call: object) -> Steps[None]:
    operation = a2a.METHODS.get(method)
    request.operations.add(operation)
    has_own_id = operation is Operation.PUSH_SETTINGS and not a2a.is_03_method(method)
    reader, named_before = _Reader(request, has_own_id=has_own_id), len(request.tasks)
    if isinstance(call, dict):
        for name, value in (yield from reader.fields(call, ("method", "params"))):
            if name == "params":
                yield from reader.read_object(value)
    if operation in (Operation.TASK, Operation.PUSH_SETTINGS) and len(request.tasks) == named_before:
        request.ambiguity = request.ambiguity or "it names no task"


class _Reader:
    """Adds the ids of one operation to a request. With `has_own_id`, the field `id` is not a task's."""

    def __init__(self, request: TaskRequest, *, has_own_id: bool) -> None:
        self._request = request
        self._has_own_id = has_own_id

    def fields(self, fields: Json, decisive: Container[str]) -> Steps[list[tuple[str, Any]]]:
        """The decisive fields, under their folded names."""
        found: dict[str, Any] = {}
        for key in fields.written if isinstance(fields, RepeatedKeys) else fields:
            if (name := fold(key)) in decisive:
                if name in found:
                    self._request.ambiguity = f'"{key[:40]}" is given twice'
                found[name] = fields[key]
            yield
        return list(found.items())

    def read_object(self, fields: object, depth: int = 0) -> Steps[None]:
        if isinstance(fields, dict):
            for name, value in (yield from self.fields(fields, _ID_FIELDS | _HOLDERS)):
                if name in _HOLDERS:
                    yield from self.read_object(value, depth + 1)
                elif name != "id" or not depth:  # Further in, it is a push setting's or a message's.
                    self.add(name, value)
        elif fields is not None:
            self._request.ambiguity = "its parameters, message or configuration is not an object"

    def read_query(self, query: str, decisive: frozenset[str]) -> None:
        for pair in re.split("[&;]", query):
            key, _, value = map(unquote_plus, pair.partition("="))
            for name in decisive.intersection(map(fold, _NESTED_NAME.split(key))):
                self.add(name, value.split(",") if name == "referencetaskids" else value)

    def add(self, name: str, value: object) -> None:
        request = self._request
        if name == "referencetaskids":
            for each in self._items(value):
                self._add_id(request.references, "task", each)
        elif name == "contextid":
            self._add_id(request.contexts, "context", value)
        elif name in ("name", "parent"):  # Such as tasks/ID/pushNotificationConfigs/ID.
            if isinstance(value, str) and "tasks/" in value:
                for each in value.split("tasks/", MAX_IDS + 1)[1:]:
                    self._add_id(request.tasks, "task", each.partition("/")[0])
            elif value not in (None, "") and request.operations != {Operation.SEND}:
                self._add_id(request.tasks, "task", value)
        elif name != "id" or not self._has_own_id:
            self._add_id(request.tasks, "task", value)

    def _items(self, value: object) -> list[Any]:
        if not json_skim.is_array(value):
            return [value]
        try:
            items: list[Any] = json_skim.load(value)
        except TooManyValues:
            raise _too_many_ids() from None
        return items

    def _add_id(self, ids: list[Id], kind: str, value: object) -> None:
        request = self._request
        if value is None or value == "":
            return
        if not is_id(value):
            request.ambiguity = f"a {kind}'s id is not printable text of at most {MAX_ID_LENGTH} characters"
        elif len(request.tasks) + len(request.contexts) + len(request.references) >= MAX_IDS:
            raise _too_many_ids()
        else:
            ids.append(Id(kind, str(value)))


def _too_many_ids() -> Refusal:
    return Refusal(413, "too_large", f"The request names more than {MAX_IDS} tasks and contexts. Name fewer.")


def is_id(value: object) -> bool:
    """An agent might drop what is not printable, or the replacement for a bad byte, and get another id."""
    if not isinstance(value, str):
        return False
    return 0 < len(value) <= MAX_ID_LENGTH and value.isprintable() and "\ufffd" not in value


def in_reply(document: Json) -> Steps[list[Id]]:
    """The task and the context that a result, or one event of a stream, is about."""
    event = document.get("result") if "jsonrpc" in document or "result" in document else document
    if not isinstance(event, dict):
        return []
    wrapper = next((name for name in _EVENT_WRAPPERS if json_skim.is_object(event.get(name))), None)
    if wrapper is None:
        return in_event(event, is_task=event.get("kind") == "task" or "status" in event)
    inner = event[wrapper]
    if isinstance(inner, Raw):
        inner = yield from Skimmer(inner.text).document(_EVENT)
    return in_event(inner, is_task=wrapper == "task")


def in_event(event: Json, *, is_task: bool) -> list[Id]:
    task = text_of(event, "taskId", "task_id", *(["id"] * is_task))
    context = text_of(event, "contextId", "context_id")
    return [each for each in (Id("task", task), Id("context", context)) if is_id(each.value)]


def text_of(fields: Json, *spellings: str) -> str:
    """The first of these fields that is a string and not empty."""
    for key in spellings:
        with suppress(TooManyValues):
            if (value := json_skim.load(fields.get(key))) and isinstance(value, str):
                return value
    return ""
