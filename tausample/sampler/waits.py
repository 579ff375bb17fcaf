"""Files the time that threads spend off the CPU under their timers and stacks."""

import functools
import re
from collections import defaultdict

from tausample import tables
from tausample.bpf import kernel_names
from tausample.bpf.layouts import WaitReason
from tausample.recording import schema
from tausample.recording.schema import Cause, End
from tausample.sampler.stacks import EMPTY_STACK
from tausample.tables import Array, Table

_BY_CALL = (
    (Cause.SLEEP, r"(clock_)?nanosleep|pause|rt_sig(suspend|timedwait)"),
    (Cause.FUTEX, r"futex.*"),
    (Cause.POLL, r"p?poll|p?select6?|epoll_p?wait2?"),
    (Cause.CHILD, r"wait4|waitid|vfork|clone3?"),
    (
        Cause.IO,
        r"p?(read|write)(v2?|64)?|(send|recv).*|accept4?|connect|f(data)?sync|m?sync.*|open.*|close"
        r"|io_.*|splice|tee|copy_file_range|fallocate|flock|f?truncate|.*stat(at|x|fs)?|getdents.*",
    ),
)
_BY_STATE = {
    WaitReason.PREEMPTED: Cause.PREEMPTED,
    WaitReason.STOPPED: Cause.STOPPED,
    WaitReason.DISK: Cause.IO,
    WaitReason.FAULT: Cause.PAGE_FAULT,
}
_NO_STACK = EMPTY_STACK, End.ROOT


@functools.cache
def _cause(reason: int) -> Cause:
    if reason >= WaitReason.PREEMPTED:
        return _BY_STATE.get(WaitReason(reason), Cause.OTHER)
    name = kernel_names.system_call(reason)
    return next((cause for cause, calls in _BY_CALL if re.fullmatch(calls, name)), Cause.OTHER)


class Waits:
    def __init__(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._stacks: dict[tuple[int, int], tuple[int, int]] = {}  # by thread and ticket
        self._too_new: list[tuple[int, ...]] = []
        # Under --trace: a wait's row can be read one batch before the wait itself.
        self._just_done: dict[tuple[int, int], tuple[int, int]] | None = None
        # For the perf backend, by thread and context: wake-ups, and the time taken for blocked.
        self._woken: dict[int, dict[int, tuple[int, int]]] = defaultdict(dict)

    def learn_stack(self, thread: int, ticket: int, stack: int, end: int) -> None:
        self._stacks[thread, ticket] = stack, end

    def trace(self, traced: Table) -> Table:
        """The stack, end and cause of single waits, from their thread, ticket and reason."""
        keys = ["thread", "ticket", "reason"]
        group, examples = tables.groups(traced, keys)
        done, self._just_done = self._just_done or {}, {}
        rows = [
            (
                *(self._stacks.get((thread, ticket)) or done.get((thread, ticket), _NO_STACK)),
                _cause(reason),
            )
            for thread, ticket, reason in zip(
                *(traced[key][examples].tolist() for key in keys), strict=True
            )
        ]
        return tables.take(
            schema.table_of({"stack": "u4", "end": "u1", "cause": "u1"}, rows), group
        )

    def take_stack(self, thread: int, ticket: int) -> tuple[int, int] | None:
        """A signal's stack comes the same way as a wait's."""
        return self._stacks.pop((thread, ticket), None)

    def add(
        self, thread: int, context: int, stack: int, end: int, cause: int, count: int, time: int
    ) -> None:
        if count or time:
            self._rows.append((thread, context, stack, end, cause, count, time))

    def add_rows(self, growth: Table, is_last_slice: bool) -> None:
        """BPF's. A row can be read before the sample with its stack, and then waits for a slice."""
        names = ("thread", "context", "ticket", "reason", "count", "blocked", "runnable", "is_last")
        rows = list(zip(*(growth[name].tolist() for name in names), strict=True))
        overdue, self._too_new, done = self._too_new, [], []
        for index, row in enumerate(overdue + rows):
            thread, context, ticket, reason, count, blocked, runnable, is_last = row
            place = self._stacks.get((thread, ticket))
            if ticket and place is None and index >= len(overdue) and not is_last_slice:
                self._too_new.append(row)
                continue
            stack, end = place or _NO_STACK
            is_preempted = reason == WaitReason.PREEMPTED
            self.add(
                thread,
                context,
                stack,
                end,
                _cause(reason),
                count,
                blocked + runnable * is_preempted,
            )
            self.add(thread, context, stack, end, Cause.PREEMPTED, 0, runnable * (not is_preempted))
            done += [(thread, ticket)] * is_last
        for key in done:
            if (place := self._stacks.pop(key, None)) and self._just_done is not None:
                self._just_done[key] = place

    def add_switches(
        self, thread: int, contexts: Array, is_blocked: Array, counts: Array, times: Array
    ) -> None:
        """The perf backend's, which knows neither stacks nor causes."""
        columns = {"context": contexts, "is_blocked": is_blocked, "count": counts, "time": times}
        sums = tables.sum_by(columns, ["context", "is_blocked"])
        for context, blocked, count, time in zip(
            *(each.tolist() for each in sums.values()), strict=True
        ):
            self.add(
                thread,
                context,
                *_NO_STACK,
                Cause.UNKNOWN if blocked else Cause.PREEMPTED,
                count,
                time,
            )
            if blocked:
                before = self._woken[thread].get(context, (0, 0))
                self._woken[thread][context] = before[0] + max(count, 1), before[1] + time

    def move_wake_up_delay(self, thread: int, delay: int) -> None:
        """Switch records show no wake-up, so the wait for a CPU after one looked blocked."""
        woken = self._woken.pop(thread, {})
        wake_ups = sum(count for count, _ in woken.values())
        for context, (count, time) in woken.items():
            moved = min(delay * count // wake_ups, time)
            self.add(thread, context, *_NO_STACK, Cause.UNKNOWN, 0, -moved)
            self.add(thread, context, *_NO_STACK, Cause.PREEMPTED, 0, moved)

    def take(self) -> Table:
        rows, self._rows = self._rows, []
        return schema.table_of(schema.WAITS, rows)
