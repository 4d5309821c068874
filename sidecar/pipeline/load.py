"""How late the event loop runs, what each caller costs it, and who is refused when it falls behind.

Cost is the time that a request's coroutine holds the loop, measured at each step from one `await` to the
next. Two mechanisms use it:

- Pacing. A caller who has used its allowance waits for a later turn of the loop. Turns stay short for
  everyone else, even when that caller's requests were all admitted before they proved costly.
- Shedding. When a caller's steps, or the loop itself, have been late for a second, new requests are refused.
"""

import asyncio
import heapq
import math
import time
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from itertools import count
from typing import Any, TypeVar

from sidecar.resources.pacing import running

_T = TypeVar("_T")

Payer = tuple[str, str]
"""Who a request is charged to: a kind, and a user or an address."""

UNAUTHENTICATED = "unauthenticated"  # The kind of payer whose requests showed no valid credential.
MAX_ACCOUNTS = 10_000  # New payers of one kind then share an account, until others expire.

# All in seconds.
TICK = 0.02
_ALLOWANCE = 0.03  # For each tick. It is longer than a tick, so it runs out only on a loop that is late.
_PACED_ALLOWANCE = 0.005  # For each turn of the loop, once it is late.
_MAX_CHARGE = 0.05  # A longer step is probably a pause of the process, which is not the caller's doing.
_REQUEST_OVERHEAD = 0.00005  # Parsing the head and starting the task, which happen before the first step.
_LATE_LOOP = 0.05
_LATE_STEP = 0.2
_SEVERE_LAG = 1.0
# Costs are halved every second, so a steady cost is one to two times the share of the loop that it takes.
_LIGHT_COST = 0.1
_BUSY_COST = 0.3
_FORGOTTEN_COST = 0.0001

_RESUMED_PER_TURN = 64

_current: ContextVar["Meter | None"] = ContextVar("meter", default=None)


class _Lateness:
    """The time spent late, less the time spent on time. One stall counts for too little to be sustained."""

    __slots__ = ("_zero_at",)
    _SUSTAINED, _MAX, _MAX_STALL = 1.0, 2.0, 0.35

    def __init__(self) -> None:
        self._zero_at = 0.0

    def add(self, now: float, elapsed: float) -> None:
        before = max(self._zero_at - (now - elapsed), 0)
        self._zero_at = now + min(before + min(elapsed, self._MAX_STALL), self._MAX)

    def is_sustained(self, now: float) -> bool:
        return self._zero_at - now >= self._SUSTAINED


class Account:
    __slots__ = ("allowance", "cost", "is_unauthenticated", "lateness", "queue", "queued_since")

    def __init__(self, payer: Payer, allowance: float) -> None:
        self.is_unauthenticated = payer[0] == UNAUTHENTICATED
        self.cost = 0.0
        self.allowance = allowance
        self.lateness = _Lateness()
        # A heap of the steps that wait for a turn: when each began to wait, its number, and what resumes it.
        self.queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self.queued_since = 0.0  # Of the oldest step, which is out of the queue while it tries for a turn.

    @property
    def must_wait(self) -> bool:
        return self.allowance <= 0 or bool(self.queue)


class Load:
    """Nothing is paced or shed before the first `tick`."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        self.accounts: dict[Payer, Account] = {}
        self.is_pacing = False  # While False, no account must wait, which saves each step a lookup.
        self._charged: set[Account] = set()  # Since the last tick.
        self._queued: set[Account] = set()
        self._numbers = count()
        self._allowance = math.inf
        self._now = 0.0  # The time of the last tick.
        self._decayed_at = 0.0
        self._lateness = _Lateness()
        self._shed_from = math.inf
        self._spares_light_callers = True

    async def measure_forever(self, record_lag: Callable[[float], None]) -> None:
        while True:
            due = time.monotonic() + TICK
            await asyncio.sleep(TICK)
            lag = max(time.monotonic() - due, 0)
            record_lag(lag)
            self.tick(lag)

    def tick(self, lag: float) -> None:
        """Note that a timer of TICK seconds fired `lag` seconds late."""
        elapsed = TICK + lag
        now = self._now = self._now + elapsed
        self._allowance = _ALLOWANCE
        for account in self._charged - self._queued:
            account.allowance = _PACED_ALLOWANCE if lag > TICK else _ALLOWANCE
        self._charged.clear()
        self.is_pacing = bool(self._queued)
        for account in self._queued:
            tolerated = 0 if account.is_unauthenticated else _LATE_STEP
            if now - account.queued_since > tolerated:
                account.lateness.add(now, elapsed)
        if lag > _LATE_LOOP:
            self._lateness.add(now, elapsed)
        if now - self._decayed_at >= 1:
            self._decay()
        self._spares_light_callers = lag < _SEVERE_LAG
        self._shed_from = self._cost_to_shed() if self._lateness.is_sustained(now) else math.inf

    def should_shed(self, account: Account) -> bool:
        return account.lateness.is_sustained(self._now) or (
            account.cost >= self._shed_from and not self._is_spared(account)
        )

    def account(self, payer: Payer) -> Account:
        if account := self.accounts.get(payer):
            return account
        if len(self.accounts) >= MAX_ACCOUNTS:
            payer = (payer[0], "")
        return self.accounts.setdefault(payer, Account(payer, self._allowance))

    def charge(self, payer: Payer, seconds: float) -> None:
        account = self.accounts.get(payer) or self.account(payer)
        account.cost += seconds
        account.allowance -= seconds
        self._charged.add(account)
        if account.allowance <= 0:
            self.is_pacing = True

    def wait_for_turn(self, account: Account) -> Generator[Any, None, None]:
        place = (self._now, next(self._numbers))
        loop = asyncio.get_running_loop()
        while True:
            if not self._queued:
                loop.call_soon(self._begin_turn)
            if account not in self._queued:
                self._queued.add(account)
                account.queued_since = place[0]
            turn = loop.create_future()
            heapq.heappush(account.queue, (*place, turn))
            yield from turn
            if account.allowance > 0:  # Otherwise the steps before it used the turn, and it keeps its place.
                return

    def _begin_turn(self) -> None:
        """Runs once in each turn of the loop for as long as any step waits."""
        self._queued = {account for account in self._queued if account.queue}
        for account in self._queued:
            account.allowance, account.queued_since = _PACED_ALLOWANCE, account.queue[0][0]
            for _ in range(min(len(account.queue), _RESUMED_PER_TURN)):
                *_, turn = heapq.heappop(account.queue)
                if not turn.cancelled():
                    turn.set_result(None)
        if self._queued:
            asyncio.get_running_loop().call_soon(self._begin_turn)

    def _cost_to_shed(self) -> float:
        """Half the highest cost. As those callers are refused their cost falls, and the next are reached."""
        accounts = self.accounts.values()
        costs = [account.cost for account in accounts]
        if sum(costs) < _BUSY_COST:
            return math.inf  # Requests are not what makes the loop late, so refusing them would not help.
        if self._spares_light_callers and max(costs) < _LIGHT_COST:
            costs = [account.cost for account in accounts if account.is_unauthenticated]
        return max(costs, default=math.inf) / 2

    def _is_spared(self, account: Account) -> bool:
        """A flood from many addresses costs little for each, so a light caller can be the costliest."""
        return self._spares_light_callers and account.cost < _LIGHT_COST and not account.is_unauthenticated

    def _decay(self) -> None:
        factor = 0.5 ** (self._now - self._decayed_at)
        self._decayed_at = self._now
        for payer, account in list(self.accounts.items()):
            account.cost *= factor
            if account.cost < _FORGOTTEN_COST and account not in self._queued:
                del self.accounts[payer]


class Meter:
    """Charges one request's steps to its payer. Until that is known, they are neither charged nor paced."""

    __slots__ = ("_load", "_uncharged", "payer")

    def __init__(self, load: Load) -> None:
        self.payer: Payer | None = None
        self._load = load
        self._uncharged = _REQUEST_OVERHEAD

    @types.coroutine
    def run(self, coroutine: Coroutine[Any, Any, _T]) -> Generator[Any, None, _T]:
        """Await `coroutine`. To it, waiting for a turn looks like being woken late."""
        load, clock = self._load, self._load.clock
        error: BaseException | None = None
        _current.set(self)
        while True:
            if (
                load.is_pacing
                and error is None
                and self.payer
                and (account := load.account(self.payer)).must_wait
            ):
                try:
                    yield from load.wait_for_turn(account)
                except BaseException as raised:
                    error = raised
            began, running.work = clock(), self
            try:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
            except StopIteration as returned:
                return returned.value  # type: ignore[no-any-return]
            finally:
                error = running.work = None
                elapsed = clock() - began
                self._uncharged += elapsed if elapsed < _MAX_CHARGE else _MAX_CHARGE
                if self.payer:
                    load.charge(self.payer, self._uncharged)
                    self._uncharged = 0.0
            try:
                yield awaited
            except BaseException as raised:
                error = raised


async def charged(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Wrap the coroutine of a task that a request starts, so that it is charged and paced as the request is.

    Not for work that other callers wait on, and not for a coroutine that the request awaits directly.
    """
    meter = _current.get()
    return await (meter.run(coroutine) if meter else coroutine)
