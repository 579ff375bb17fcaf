"""Works out the perf backend's waits from the kernel's context-switch records, in batches."""

from collections.abc import Iterator, Sequence

import numpy as np

from tausample.backend import events
from tausample.columns.tables import Array
from tausample.sampler.backends.perf.threads import PerfThread, State

_IS_OUT, _IS_PREEMPTED = 1 << 13, 1 << 14
# Plain numbers, because numpy's look at an enum runs in Python.
_RUNNING, _BLOCKED, _PREEMPTED = (each.value for each in State)
_STATES = list(State)


def begin_sleeps(records: Array) -> Array:
    """Returns a mask of the switches in which a thread gave up its CPU."""
    marks: Array = records["misc"] & (_IS_OUT | _IS_PREEMPTED) == _IS_OUT
    return marks


def _shifted(values: Array, starts: Array, firsts: Array) -> Array:
    """Returns each row's previous value, which for the row at each of `starts` is from `firsts`."""
    previous = np.roll(values, 1)
    previous[starts] = firsts
    return previous


def waits_of(
    records: Array, owners: Array, all_threads: Sequence[PerfThread]
) -> Iterator[events.Waited]:
    """Yields the waits that switches have ended, and updates the threads' states.

    `owners` has each record's index in `all_threads`, or -1. Each thread that has switched gets one
    event, whose time is that of its last switch.
    """
    if not len(known := np.flatnonzero(owners >= 0)):
        return
    order = known[np.lexsort([records["time"][known], owners[known]])]
    owners, times, misc = owners[order], records["time"][order], records["misc"][order]
    cpus = records["cpu"][order].astype(np.int64)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    lasts = np.append(starts[1:], len(owners)) - 1
    threads = [all_threads[owner] for owner in owners[starts].tolist()]
    states, sinces, last_cpus, are_counted, read_at = np.array(
        [
            (t.state.value, t.state_since, t.last_cpu, t.is_wait_counted, t.cpu_time_read_at)
            for t in threads
        ],
        np.int64,
    ).T

    after = np.where(misc & _IS_OUT, np.where(misc & _IS_PREEMPTED, _PREEMPTED, _BLOCKED), _RUNNING)
    # /proc does not tell running from waiting for a CPU, but a thread's very first switch does.
    was_waiting = (last_cpus < 0) & (states == _RUNNING) & (after[starts] == _RUNNING)
    before = _shifted(after, starts, np.where(was_waiting, _PREEMPTED, states))
    since = _shifted(times, starts, sinces)
    # Two switches out in a row mean that records were lost; what happened between is not known.
    is_end = (after == _RUNNING) & (before != _RUNNING)
    counts = np.ones(len(times), np.int64)
    counts[starts] = 1 - are_counted

    previous_cpus = _shifted(cpus, starts, last_cpus)
    has_moved = (previous_cpus != cpus) & (previous_cpus >= 0)
    unread = times - np.maximum(since, np.repeat(read_at, lasts + 1 - starts))
    sums = [
        np.add.reduceat(amounts, starts).tolist()
        for amounts in (
            np.where(is_end & (before == _PREEMPTED), times - since, 0),
            np.where(before == _RUNNING, unread.clip(min=0), 0),
            has_moved.astype(np.int64),
            is_end.astype(np.int64),
        )
    ]
    for place in np.unique(owners.astype(np.int64) << 32 | cpus).tolist():
        all_threads[place >> 32].cpus.add(place & 0xFFFFFFFF)

    wait_starts, wait_ends = since[is_end], times[is_end]
    is_blocked, counts, first = before[is_end] == _BLOCKED, counts[is_end], 0
    finals = after[lasts].tolist(), times[lasts].tolist(), cpus[lasts].tolist()
    for thread, state, time, cpu, preempted, on_cpu, moves, wait_count in zip(
        threads, *finals, *sums, strict=True
    ):
        thread.state, thread.state_since, thread.is_wait_counted = _STATES[state], time, False
        thread.last_cpu, thread.last_active = cpu, max(time, thread.last_active)
        thread.migrations += moves
        thread.preempted_time += preempted
        thread.time_on_cpu_since += on_cpu
        own, first = slice(first, first + wait_count), first + wait_count
        yield events.Waited(
            time=time,
            thread=thread.id,
            starts=wait_starts[own],
            ends=wait_ends[own],
            is_blocked=is_blocked[own],
            counts=counts[own],
        )
