"""The metrics of records, blocks, the bus, the audit, sessions, approvals and pins, read at each scrape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from sidecar.auth import blocks
from sidecar.auth.controls import Controls
from sidecar.frontends.isolation.processes import UserProcesses
from sidecar.frontends.sessions.sessions import Sessions
from sidecar.pipeline.pipeline import Pipeline
from sidecar.pipeline.snapshot import Snapshot
from sidecar.store.records.record import Problem
from sidecar.telemetry.audit.writer import AuditWriter
from sidecar.telemetry.series import Family, counter_of, gauge_of

_APPROVAL_EVENTS = ("requested", "approved", "denied", "used", "notified", "not_notified")


@dataclass(frozen=True)
class FeatureMetrics:
    pipeline: Pipeline
    controls: Controls
    audit: AuditWriter
    sessions: Sequence[Sessions]
    user_processes: UserProcesses

    def read(self, snapshot: Snapshot) -> list[Family]:
        return [
            *self._controls(),
            *self._records(),
            *self._bus(),
            *self._calls(),
            *self._processes(snapshot),
            *self._holds(snapshot),
            *self._pins(snapshot),
        ]

    def _controls(self) -> list[Family]:
        now = self.pipeline.store.now()
        in_force, ages = dict.fromkeys(blocks.SUBJECTS, 0), dict.fromkeys(blocks.SUBJECTS, 0.0)
        for block in self.controls.blocks.by_id.values():
            in_force[block.subject] += not block.record.has_expired(now)
            if block.record.expires_at is None:
                ages[block.subject] = max(ages[block.subject], now - block.record.created_at)
        return [
            gauge_of("blocks", "Blocks in force, fleet-wide.", in_force, by="subject"),
            gauge_of("oldest_block_age_seconds", "Of the blocks that never expire.", ages, by="subject"),
            gauge_of("issued_keys", "Keys made through the admin API.", len(self.controls.keys.by_id)),
        ]

    def _records(self) -> list[Family]:
        records = self.pipeline.records
        is_in_sync = records.is_loaded and records.failure is None
        ignored = {problem: records.ignored.get(problem, 0) for problem in get_args(Problem)}
        return [
            gauge_of("records_in_sync", "Whether the last check of the stored records worked.", is_in_sync),
            gauge_of("records_used_ratio", "How full a collection is.", records.used, by="collection"),
            counter_of("records_full", "Writes refused for lack of room.", records.refused, by="collection"),
            counter_of("records_ignored", "Reads of a record that is unusable.", ignored, by="problem"),
            counter_of("records_restored", "Records put back after the store lost them.", records.restored),
        ]

    def _bus(self) -> list[Family]:
        bus = self.pipeline.bus
        return [
            gauge_of("bus_up", "0 while this replica needs the bus and cannot hear it.", bus.is_up),
            counter_of("bus_dropped_messages", "Messages to replicas that could not be sent.", bus.dropped),
        ]

    def _calls(self) -> list[Family]:
        questions = sum(len(each.answers) + each.background.parked for each in self.sessions)
        return [
            gauge_of("audit_queued_calls", "Calls not yet written to the audit.", self.audit.queued),
            counter_of("audit_dropped_calls", "Calls that the audit lost.", self.audit.dropped),
            gauge_of("open_questions", "Questions of servers that wait for a client's answer.", questions),
        ]

    def _processes(self, snapshot: Snapshot) -> list[Family]:
        servers = snapshot.servers.items()
        limits = {name: server.config.max_processes for name, server in servers if server.config.isolation}
        counts = Counter(server for server, _ in self.user_processes)
        running = {name: counts[name] for name in limits}
        return [
            gauge_of("user_processes", "Users' processes on this replica.", running, by="target"),
            gauge_of("max_user_processes", "The value of maxProcesses, for the fleet.", limits, by="target"),
        ]

    def _holds(self, snapshot: Snapshot) -> list[Family]:
        actions = {rule.action for rule in snapshot.config.rules}
        waiting = self.pipeline.holding.waiting
        families: list[Family] = []
        if waiting or actions & {"approve", "confirm"}:
            families.append(gauge_of("held_calls", "Calls that wait for a person.", waiting))
        if "approve" in actions:
            events = {event: self.controls.approvals.counts[event] for event in _APPROVAL_EVENTS}
            families.append(counter_of("approval_events", "Steps of approvals.", events, by="event"))
        return families

    def _pins(self, snapshot: Snapshot) -> list[Family]:
        seen = {name: server.pinned.mismatches for name, server in snapshot.servers.items() if server.pinned}
        meaning = "Times that a list had a tool that its pin does not accept, since the last reload."
        return [counter_of("changed_tools", meaning, seen, by="target")] if seen else []
