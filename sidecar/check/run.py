"""Runs one check, from connecting to the report. All output has its credentials redacted."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sidecar.check import files, results
from sidecar.check.calls import PlannedCall
from sidecar.check.client import CheckClient, NoAnswer, connect
from sidecar.check.findings import Finding, error, warning
from sidecar.check.lint import lint, name_of
from sidecar.check.pin import Pin
from sidecar.check.progress import Progress
from sidecar.check.subject import CheckedServer
from sidecar.protocol.jsonrpc import Json
from sidecar.telemetry.redaction import Redactor

FORMAT_VERSION = 1


class CheckFailed(Exception):
    """The server gave no list of tools, so there is no report."""


@dataclass(frozen=True)
class Plan:
    strict: bool
    pin: Pin | None
    calls: Sequence[PlannedCall]
    evidence: Path | None


class Check:
    def __init__(self, subject: CheckedServer, plan: Plan, log: Callable[[str], None]) -> None:
        self._subject = subject
        self._plan = plan
        self._redactor = Redactor.of_server(subject.server)
        self._call_redactor = self._redactor.with_arguments([call.arguments for call in plan.calls])
        self._name = self._redactor.hide(subject.name)
        self._progress = Progress(lambda line: log(self._redactor.hide(line)))

    async def run(self) -> Json:
        """The report, as `--json` prints it."""
        if self._plan.evidence:
            files.make_directory(self._plan.evidence)
        try:
            async with connect(*self._subject, self._hide_token) as client:
                with self._progress.shown():
                    return await self._run_checks(client)
        except NoAnswer as failure:
            raise CheckFailed(f"The MCP server {self._name} {self._redactor.hide(str(failure))}") from None
        except RecursionError:
            raise CheckFailed(f"The MCP server {self._name} sent JSON that nests too deeply") from None

    def _hide_token(self, token: str) -> None:
        self._redactor.add(token)
        self._call_redactor.add(token)

    async def _run_checks(self, client: CheckClient) -> Json:
        hide = self._redactor.hide
        self._progress.begin(f"Connecting to {self._name}")
        header = {
            "formatVersion": FORMAT_VERSION,
            "server": self._name,
            "checkedAt": datetime.now(UTC).isoformat(timespec="seconds"),
            **{key: hide(value) for key, value in (await client.describe()).items()},
        }
        self._progress.begin("Listing the tools")
        tools = await client.list_tools()
        linted = [
            {"name": hide(name_of(tool)), **self._summarize(findings, self._redactor)}
            for tool, findings in zip(tools, lint(tools), strict=True)
        ]
        pin = self._plan.pin and self._plan.pin.compare(hide(tools))

        by_name = {name_of(tool): tool for tool in tools if isinstance(tool, dict)}
        transcript = []
        for number, call in enumerate(self._plan.calls, 1):
            self._progress.begin(f"Calling {call.tool} ({number} of {len(self._plan.calls)})")
            transcript.append(await self._call(client, call, by_name.get(call.tool)))
        if self._plan.evidence:
            files.write_json(self._plan.evidence / "tool-contract.json", header | {"tools": hide(tools)})
            files.write_json(self._plan.evidence / "transcript.json", header | {"calls": transcript})

        server_summary = self._summarize(
            [] if tools else [warning("no-tools", "the server lists no tools")], self._redactor
        )
        levels = Counter(
            each["level"] for part in (server_summary, *linted, *transcript) for each in part["findings"]
        )
        has_drifted = bool(pin and pin["changes"] and not pin["updated"])
        return header | {
            "ok": not levels["error"] and not has_drifted,
            "errors": levels["error"],
            "warnings": levels["warning"],
            "findings": server_summary["findings"],
            "tools": linted,
            "pin": pin,
            "calls": [
                {key: call[key] for key in ("tool", "latencyMs", "status", "findings")} for call in transcript
            ],
        }

    async def _call(self, client: CheckClient, call: PlannedCall, tool: Json | None) -> Json:
        started = time.perf_counter()
        findings: Iterable[Finding]
        try:
            response = await client.call(call, self._progress.on_notification)
        except NoAnswer as failure:
            response, findings = {}, [error("no-answer", f"the server {failure}")]
        else:
            findings = results.check_response(call, tool, response)  # Lazy, so not part of the latency.
        milliseconds = round((time.perf_counter() - started) * 1000, 1)
        hide = self._call_redactor.hide
        return {
            "tool": hide(call.tool),
            "arguments": hide(call.arguments),
            "expectsError": call.expects_error,
            "result": hide(response.get("result")),
            "error": hide(response.get("error")),
            "latencyMs": milliseconds,
            **self._summarize(findings, self._call_redactor),
        }

    def _summarize(self, findings: Iterable[Finding], redactor: Redactor) -> Json:
        shown = [
            {
                "level": "error" if self._plan.strict else level,
                "rule": rule,
                "message": redactor.hide(message),
            }
            for level, rule, message in findings
        ]
        status = "error" if any(each["level"] == "error" for each in shown) else "warning" if shown else "ok"
        return {"status": status, "findings": shown}
