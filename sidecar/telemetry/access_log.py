"""One JSON line a request. It is made from a RequestRecord, which holds no key, query, argument or result."""

from datetime import UTC, datetime
from typing import Any

import orjson

from sidecar.telemetry.log_writer import LogWriter
from sidecar.telemetry.request_record import RequestRecord

_FORMAT = orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z


class AccessLog:
    def __init__(self, descriptor: int) -> None:
        self._lines = LogWriter(descriptor, lambda lost: orjson.dumps({"dropped": lost}, option=_FORMAT))

    def write(self, record: RequestRecord) -> None:
        self._lines.write(orjson.dumps(fields(record, datetime.now(UTC)), option=_FORMAT))

    def close(self) -> None:
        self._lines.close()


def fields(record: RequestRecord, time: datetime | float) -> dict[str, Any]:
    return {
        "time": time,
        "requestId": record.request_id,
        "user": record.user,
        "kind": record.kind,
        "target": record.target,
        "method": record.method,
        "tool": record.tool,
        "status": record.status,
        "outcome": record.outcome,
        "reason": record.reason,
        "durationMs": round(record.duration * 100_000) / 100,
        "bytes": record.bytes,
        "client": record.client,
        "keyId": record.key_id,
        "groups": record.groups,
        "rule": record.rule,
    }
