"""Finds the uprobes that cost too much. The runtime throttles its own timers."""

import time
from collections import Counter, defaultdict
from collections.abc import Container
from typing import NamedTuple

from tausample import runtime
from tausample.sampler.settings.options import Throttle
from tausample.symbolize.binary import Binary

# What probes may cost a thread beyond its budget, so that a short run keeps exact counts.
GRACE = 250_000_000


def settle_offset(binary: Binary) -> int | None:
    """Returns the file offset of the function that the runtime calls to have BPF read counters."""
    symbols = binary.symbols.containing(runtime.SETTLE_FUNCTION)
    return binary.elf.offset_of(symbols[0].address) if symbols else None


class Use(NamedTuple):
    """What one thread did with one timer or marker."""

    thread: int
    key: int  # a timer's id, or a marker's event id negated
    cost: int  # the nanoseconds that its uprobes took
    calls: int = 0
    time: int = 0


class Throttler:
    """Applies TAU's rule for short and frequent calls, and each thread's budget for uprobes."""

    def __init__(self, settings: Throttle) -> None:
        self._settings = settings
        self._uses: dict[int, list[Use]] = defaultdict(list)
        self._spent: Counter[int] = Counter()
        self._totals: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)
        self._reviewed_at = time.monotonic_ns()

    def add(self, use: Use) -> None:
        if self._settings.is_on:
            self._uses[use.thread].append(use)

    def _short_and_hot(self, uses: list[Use]) -> set[int]:
        """Returns the keys that TAU's rule throttles, given one thread's new uses."""
        totals, settings = self._totals[uses[0].thread], self._settings
        for use in uses:
            calls, spent = totals.get(use.key, (0, 0))
            totals[use.key] = calls + use.calls, spent + use.time
        return {
            key
            for key, (calls, spent) in ((use.key, totals[use.key]) for use in uses)
            if calls > settings.calls and spent < calls * settings.microseconds * 1e3
        }

    def _over_budget(self, uses: list[Use], age: int, span: int) -> set[int]:
        """Returns the costliest keys, until the rest would have kept a thread within its budget."""
        thread, budget = uses[0].thread, self._settings.budget
        costs: Counter[int] = Counter()
        for use in uses:
            costs[use.key] += use.cost
        remaining, chosen = costs.total(), set()
        self._spent[thread] += remaining
        if self._spent[thread] <= budget * age + GRACE:
            return set()
        for key, cost in costs.most_common():
            if remaining > budget * min(span, age):
                chosen.add(key)
                remaining -= cost
        if chosen:  # what they cost is not held against the others
            self._spent[thread] = int(budget * age)
        return chosen

    def review(self, starts: dict[int, int], throttled: Container[int]) -> set[int]:
        """Returns the keys to throttle now. `starts` has the start of each live thread."""
        now, chosen = time.monotonic_ns(), set()
        for thread, all_uses in self._uses.items():
            uses = [use for use in all_uses if use.key not in throttled]
            if uses and thread in starts:
                chosen |= self._short_and_hot(uses)
                chosen |= self._over_budget(uses, now - starts[thread], now - self._reviewed_at)
        for thread in self._totals.keys() - starts.keys():
            del self._totals[thread], self._spent[thread]
        self._uses.clear()
        self._reviewed_at = now
        return chosen
