"""Files the time that threads spend off the CPU under their timers and stacks."""

import functools
import re
from collections import Counter

from tausample.bpf.kernel import kernel_names
from tausample.bpf.layouts import WaitReason
from tausample.columns import tables
from tausample.columns.tables import Table
from tausample.recording import schema
from tausample.recording.schema import Cause, End
from tausample.sampler.store.late_slices import MOMENT
from tausample.sampler.store.stacks import EMPTY_STACK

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
    WaitReason.GIL: Cause.GIL,
}
_NO_STACK = EMPTY_STACK, End.ROOT
# So many waits of unknown cause in one row are short ones, which may be for small reads or writes.
_MANY_WAITS = 10


@functools.cache
def cause_of_call(number: int) -> Cause:
    """Returns the cause of a wait in a system call."""
    name = kernel_names.system_call(number)
    return next((cause for cause, calls in _BY_CALL if re.fullmatch(calls, name)), Cause.OTHER)


def _cause(reason: int) -> Cause:
    """Returns the cause for BPF's reason, which is a WaitReason or a system call's number."""
    if reason >= WaitReason.PREEMPTED:
        return _BY_STATE.get(WaitReason(reason), Cause.OTHER)
    return cause_of_call(reason)


class Waits:
    """The waits for the next slice.

    BPF sums waits in rows, and sends each row's stack apart, as a sample. The two carry the same
    number, the ticket.
    """

    def __init__(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._stacks: dict[tuple[int, int], tuple[int, int]] = {}  # by thread and ticket
        self._too_new: list[tuple[int, ...]] = []  # BPF's rows whose stacks have not come yet
        # Under --trace, the stacks of finished rows: a row can be read one batch before its waits.
        self._just_done: dict[tuple[int, int], tuple[int, int]] | None = None
        # For the perf backend, by tid: the start and end of each recent wait for the collector.
        self.held: dict[int, dict[int, int]] = {}
        # By thread: the time that has been added since a source last emptied these.
        self.preempted: Counter[int] = Counter()
        self.perhaps_for_io: Counter[int] = Counter()

    def expect_held(self, tid: int, began: int, end: int) -> None:
        """Notes a wait for the collector, or its new end, before its switches are added."""
        self.held.setdefault(tid, {})[began] = end

    def forget_held_before(self, moment: int) -> None:
        """Forgets the threads whose waits for the collector had all ended by `moment`."""
        self.held = {tid: spans for tid, spans in self.held.items() if max(spans.values()) > moment}

    def learn_stack(self, thread: int, ticket: int, stack: int, end: int) -> None:
        """Remembers the stack for a ticket, and why its walk ended."""
        self._stacks[thread, ticket] = stack, end

    def describe_traced(self, traced: Table) -> Table:
        """Returns the stack, end and cause of single waits, by their thread, ticket and reason."""
        keys = ["thread", "ticket", "reason"]
        group, examples = tables.groups(traced, keys)
        done, self._just_done = self._just_done or {}, {}
        rows = []
        distinct = zip(*(traced[key][examples].tolist() for key in keys), strict=True)
        for thread, ticket, reason in distinct:
            stack, end = self._stacks.get((thread, ticket)) or done.get((thread, ticket), _NO_STACK)
            rows.append((stack, end, _cause(reason)))
        return tables.take(
            schema.table_of({"stack": "u4", "end": "u1", "cause": "u1"}, rows), group
        )

    def take_stack(self, thread: int, ticket: int) -> tuple[int, int] | None:
        """Returns and forgets a ticket's stack and end. A fatal signal's comes like a wait's."""
        return self._stacks.pop((thread, ticket), None)

    def add(
        self,
        thread: int,
        context: int,
        *,
        cause: int,
        time: int,
        count: int = 0,
        stack: tuple[int, int] = _NO_STACK,
        moment: int = 0,
    ) -> None:
        """Adds waits. `stack` is with its end, and `moment` is when they ended, if known."""
        if count or time:
            self._rows.append((thread, context, *stack, cause, count, time, moment))
            if cause == Cause.PREEMPTED:
                self.preempted[thread] += time
            elif cause == Cause.IO or (cause == Cause.UNKNOWN and count >= _MANY_WAITS):
                self.perhaps_for_io[thread] += time

    def add_bpf_rows(self, deltas: Table, is_last_slice: bool) -> None:
        """Adds BPF's sums. A row that is read before its stack has come waits for one slice."""
        names = ("thread", "context", "ticket", "reason", "count", "blocked", "runnable", "is_last")
        rows = list(zip(*(deltas[name].tolist() for name in names), strict=True))
        overdue, self._too_new, done = self._too_new, [], []
        for index, row in enumerate(overdue + rows):
            thread, context, ticket, reason, count, blocked, runnable, is_last = row
            stack = self._stacks.get((thread, ticket))
            if ticket and stack is None and index >= len(overdue) and not is_last_slice:
                self._too_new.append(row)
                continue
            stack = stack or _NO_STACK
            if reason == WaitReason.PREEMPTED:
                blocked, runnable = blocked + runnable, 0
            self.add(thread, context, cause=_cause(reason), count=count, time=blocked, stack=stack)
            self.add(thread, context, cause=Cause.PREEMPTED, time=runnable, stack=stack)
            if is_last:
                done.append((thread, ticket))
        for key in done:
            if (stack := self._stacks.pop(key, None)) and self._just_done is not None:
                self._just_done[key] = stack

    def take(self) -> Table:
        """Returns the waits that were added since the last call."""
        rows, self._rows = self._rows, []
        return schema.table_of(schema.WAITS | MOMENT, rows)
