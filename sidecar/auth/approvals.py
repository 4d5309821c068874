"""Requests for approval, which the fleet shares: making, deciding and spending them.

An approval runs at most one call. A compare-and-set settles a race between calls. Against a store that goes
back in time, each request names the store's generation, and every replica remembers what was spent.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sidecar.auth import approval_lists, approvers
from sidecar.auth.approval_lists import Approval, ApprovalLists, Entries
from sidecar.auth.callers import Caller
from sidecar.auth.encryption import Cipher
from sidecar.protocol.refusal import Refusal
from sidecar.store.interface import Store, StoreDown
from sidecar.store.records import CollectionFull, Records
from sidecar.store.refusals import StoreUnavailable

MAX_OPEN_PER_USER = 50  # In places.
MAX_ARGUMENT_BYTES = 2**20
MAX_ROUNDS = 32
MAX_SPENT = 10_000
CLAIM_SECONDS = 10.0
ROUNDS_SECONDS = 600.0  # How long past its expiry a call that has begun may go on getting input.


@dataclass(frozen=True)
class Wanted:
    """A call that needs an approval."""

    caller: Caller
    server: str
    tool: str
    arguments: bytes  # Canonical JSON.
    rule: str
    approvers: tuple[str, ...]
    round: str  # A digest of its `requestState`, if it answers a server's request for input.

    @cached_property
    def digest(self) -> str:
        subject = json.dumps([self.caller.id, self.server, self.tool, sorted(self.approvers)])
        return hashlib.sha256(subject.encode() + self.arguments).hexdigest()


class Requested(NamedTuple):
    approvals: list[Approval]  # One for each call. After a denial, only those that are denied.
    created: list[Approval]
    is_claimed: bool = False  # All are approved, and kept for this request to `spend` or `release`.


class Approvals:
    """Create it before the records are started. All but `release` and `restore` may raise StoreDown."""

    def __init__(self, records: Records, store: Store, cipher: Cipher) -> None:
        self.lists = ApprovalLists(records, store, cipher)
        self.counts = Counter[str]()  # Of what this replica did: requested, approved, denied and used.
        self._spent = records.replicated("spent-approvals", max_size=MAX_SPENT, drop_oldest=True)
        self._records = records
        self._now = store.now

    async def request(self, calls: Sequence[Wanted], expires_in: float) -> Requested:
        """Join or make the request for each of one user's calls, which must all differ."""
        digests = [each.digest for each in calls]
        drafts: dict[str, Approval] = {}  # By digest. Their arguments are stored.
        outcome = Requested([], [])

        async def join(entries: Entries, generation: str) -> None:
            nonlocal outcome
            self._drop_spent(entries)
            found = [_match(entries, digest, each.round) for digest, each in zip(digests, calls, strict=True)]
            if denied := [each for each in found if each and each.state == "denied"]:
                outcome = Requested(denied, [])
                return
            _check_room(
                entries, [len(each.arguments) for each, old in zip(calls, found, strict=True) if not old]
            )
            approvals, created = [], []
            for digest, wanted, approval in zip(digests, calls, found, strict=True):
                if approval is None:
                    if digest not in drafts:
                        drafts[digest] = self._draft(wanted, expires_in)
                        await self.lists.put_arguments(drafts[digest], wanted.arguments)
                    created.append(approval := drafts[digest]._replace(generation=generation))
                approvals.append(approval)
            now = self._now()
            is_free = all(each.state != "pending" and each.claimed_until <= now for each in approvals)
            if is_free:
                approvals = [each._replace(claimed_until=now + CLAIM_SECONDS) for each in approvals]
            entries.update((each.id, each) for each in approvals)
            outcome = Requested(approvals, created, is_free)

        try:
            await self.lists.edit(approval_lists.key_of_user(calls[0].caller.id), join)
        except (CollectionFull, Refusal) as error:
            await self.lists.delete_arguments(drafts.values())
            message = "The gateway holds too many requests for approval. Ask the approvers to decide some."
            raise error if isinstance(error, Refusal) else Refusal(503, "approvals_full", message) from None
        kept = {each.id for each in outcome.created}
        await self.lists.delete_arguments(each for each in drafts.values() if each.id not in kept)
        self.counts["requested"] += len(outcome.created)
        return outcome

    async def spend(self, claimed: Sequence[Approval]) -> bool:
        """Use up all of these, or none. Only after True may their calls be sent."""
        is_spent = False

        async def use(entries: Entries, generation: str) -> None:
            nonlocal is_spent
            self._drop_spent(entries)
            if is_spent := all(_is_unspent(entries.get(each.id), each) for each in claimed):
                for each in claimed:
                    del entries[each.id]
                    entries[each.id] = _used(each)

        await self._records.refresh()
        await self.lists.edit(approval_lists.key_of_id(claimed[0].id), use)
        if not is_spent:
            return False
        lifetime = max(*(each.expires_at - self._now() for each in claimed), 1.0)
        try:
            marks = [self._spent.new({}, id=_mark(each), expires_in=lifetime) for each in claimed]
            await self._records.write(add=marks)
        except ValueError:  # Another replica has just put back the proof that it was spent.
            return False
        self.counts["used"] += sum(not each.round for each in claimed)
        return True

    async def release(self, claimed: Sequence[Approval]) -> None:
        """Let another call have these at once. The claim also lapses by itself."""

        async def unclaim(entries: Entries, generation: str) -> None:
            for each in claimed:
                if entries.get(each.id) == each:
                    entries[each.id] = each._replace(claimed_until=0.0)

        with suppress(StoreDown):
            await self.lists.edit(approval_lists.key_of_id(claimed[0].id), unclaim)

    async def restore(self, spent: Approval, arguments: bytes) -> None:
        """Undo `spend` for a call that cannot have run. The mark stays, so this begins a new round."""

        async def reopen(entries: Entries, generation: str) -> None:
            if entries.get(spent.id) == _used(spent):
                if spent.is_open:
                    await self.lists.put_arguments(spent, arguments)
                entries[spent.id] = spent._replace(claimed_until=0.0, round=spent.round + 1)

        if spent.round < MAX_ROUNDS:
            with suppress(StoreDown, CollectionFull):
                await self.lists.edit(approval_lists.key_of_id(spent.id), reopen)

    async def allow_round(self, spent: Approval, round: str) -> None:
        """The server has asked for input, so let one retry that has this `requestState` go on.

        A client can make a server ask again and again, so the rounds are bounded in number and in time.
        """
        expires_at = (
            max(spent.expires_at, self._now()) + ROUNDS_SECONDS if spent.is_open else spent.expires_at
        )

        async def reopen(entries: Entries, generation: str) -> None:
            entries.pop(spent.id, None)
            entries[spent.id] = spent._replace(
                state="used",
                generation=generation,
                expires_at=expires_at,
                claimed_until=0.0,
                round=spent.round + 1,
                next_round=round,
            )

        if spent.round < MAX_ROUNDS:
            await self.lists.edit(approval_lists.key_of_id(spent.id), reopen)

    async def decide(self, caller: Caller, id: str, *, approves: bool, comment: str) -> Approval:
        decided: list[Approval] = []

        async def record(entries: Entries, generation: str) -> None:
            self._drop_spent(entries)
            if (approval := entries.pop(id, None)) is None:
                raise unknown_approval()
            if refusal := approvers.objection(caller, approval):
                raise refusal
            entries[id] = approval._replace(
                state="approved" if approves else "denied",
                generation=generation,
                decided_by=caller.name,
                decided_at=self._now(),
                comment=comment,
            )
            decided.append(entries[id])

        await self.lists.edit(approval_lists.key_of_id(id), record)
        self.counts[decided[-1].state] += 1
        return decided[-1]

    def _drop_spent(self, entries: Entries) -> None:
        """Those that the store has brought back."""
        for each in list(entries.values()):
            if (each.is_open or each.next_round) and self._spent.get(_mark(each)):
                del entries[each.id]

    def _draft(self, wanted: Wanted, expires_in: float) -> Approval:
        caller, now = wanted.caller, self._now()
        return Approval(
            id=approval_lists.new_id(caller.id),
            user_id=caller.id,
            user=caller.name,
            server=wanted.server,
            tool=wanted.tool,
            rule=wanted.rule,
            approvers=wanted.approvers,
            digest=wanted.digest,
            size=len(wanted.arguments),
            generation="",
            key_id=caller.key_id,
            created_at=now,
            expires_at=now + expires_in,
        )


def unknown_approval() -> Refusal:
    message = "There is no such request for approval. It may have expired. The same call makes a new one."
    return Refusal(404, "unknown_approval", message)


def store_unavailable() -> Refusal:
    message = "The gateway cannot reach the store that holds approvals. Try again shortly."
    return StoreUnavailable(message)


def _match(entries: Entries, digest: str, round: str) -> Approval | None:
    same = [each for each in entries.values() if each.digest == digest]
    going_on = (each for each in same if round and each.next_round == round)
    return next(going_on, None) or next((each for each in same if each.state != "used"), None)


def _is_unspent(current: Approval | None, claimed: Approval) -> bool:
    """Whose claim it has by now does not matter: a claim only spares the other calls their quota."""
    return current is not None and current._replace(claimed_until=claimed.claimed_until) == claimed


def _used(claimed: Approval) -> Approval:
    return claimed._replace(state="used", next_round="", claimed_until=0.0)


def _mark(approval: Approval) -> str:
    return f"{approval.id}-{approval.round}"


def _check_room(entries: Entries, new_sizes: list[int]) -> None:
    sizes = new_sizes + [each.size for each in entries.values() if each.is_open]
    if new_sizes and sum(map(approval_lists.places_for, sizes)) > MAX_OPEN_PER_USER:
        message = (
            f"A user may have {MAX_OPEN_PER_USER} requests for approval open at once, or fewer large ones. "
            "Wait until some are denied, used or expired."
        )
        raise Refusal(429, "too_many_approvals", message)
