"""What must hold for anything in the body or the query of a request to the admin API."""

import math

import orjson

from sidecar.protocol.refusal import Refusal
from sidecar.server.admin import inputs
from sidecar.server.admin.blocks import NewBlock
from sidecar.server.admin.calls import MAX_PAGE, CallQuery
from sidecar.server.admin.changes import ChangeQuery
from sidecar.server.admin.explain import ExplainQuery
from sidecar.server.admin.keys import NewKey
from sidecar.server.admin.reset import Reset
from tests.fuzz.oauth_claims import loaded

REQUESTS = {
    NewKey: {"user": "ann", "groups": ["team"], "limits": {"requestsPerMinute": 5}, "expiresIn": "1h"},
    NewBlock: {"user": "ann", "server": "search", "tool": "delete_[a-z]*", "reason": "a", "expiresIn": 60},
    Reset: {"breaker": "search"},
    CallQuery: {"since": "2031-03-14T10:20:00 01:00", "limit": "5", "cursor": "1-2", "outcome": "ok"},
    ChangeQuery: {"limit": "5", "before": "a"},
    ExplainQuery: {"user": "ann", "tool": "search/read", "groups": "a,b"},
}


def a_request_is_refused_or_can_be_stored(body):
    """The body is a list, with a document for each kind of request."""
    documents = loaded(body)
    for model, document in zip(REQUESTS, documents if isinstance(documents, list) else (), strict=False):
        try:
            wanted = inputs.validated(document, model)
        except Refusal as refusal:
            assert refusal.status == 400
            assert len(refusal.message) < 2000
            continue
        assert math.isfinite(getattr(wanted, "since", 0))
        assert 1 <= getattr(wanted, "limit", 1) <= MAX_PAGE
        if model in (NewKey, NewBlock):
            assert wanted.expires_in is None or 0 < wanted.expires_in <= inputs.MAX_SECONDS
            stored = orjson.dumps(wanted.model_dump(by_alias=True, exclude_none=True))
            assert inputs.validated(orjson.loads(stored), model) == wanted
