"""Records the signal that ended each process, with the stack and timer of the thread it hit."""

import signal
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tausample.backend.events import Event, SignalFlag, Signalled
from tausample.catalog.signals import FATAL_SIGNAL
from tausample.recording import schema
from tausample.recording.schema import FatalSignal
from tausample.sampler.processes.tracker import Process
from tausample.sampler.sources.base import Source
from tausample.sampler.store.store import Store

# By si_code, from 1 (asm-generic/siginfo.h).
_FAULTS: dict[int, tuple[str, ...]] = {
    signal.SIGSEGV: ("address not mapped", "access not permitted"),
    signal.SIGBUS: ("misaligned access", "past a mapped file's end, or a full disk"),
    signal.SIGILL: ("illegal instruction", "illegal instruction"),
    signal.SIGFPE: (
        "integer division by zero",
        "integer overflow",
        "floating-point division by zero",
        "floating-point overflow",
        "floating-point underflow",
        "inexact result",
        "invalid floating-point operation",
    ),
    signal.SIGSYS: ("system call forbidden by seccomp",),
}
_REASONS = {
    SignalFlag.OVERFLOWED: "stack overflow",
    SignalFlag.JUMPED: "jump to an address with no code",
    SignalFlag.OUT_OF_MEMORY: "out of memory",
}
_SENT_BY_KILL, _SENT_BY_SIGQUEUE, _SENT_BY_TGKILL, _SENT_BY_KERNEL = 0, -1, -6, 0x80
_BREAKPOINT_BYTES = 1


def _name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _reason(event: Signalled) -> str | None:
    if flagged := [text for flag, text in _REASONS.items() if event.flags & flag]:
        return flagged[0]
    if (event.number, event.code) == (signal.SIGSEGV, _SENT_BY_KERNEL):
        return "general protection fault, as from a wild pointer or a misaligned vector"
    return dict(enumerate(_FAULTS.get(event.number, ()), 1)).get(event.code)


def _described(event: Signalled, process: int, time: int) -> FatalSignal:
    """Returns the record for a signal, still without its stack and context."""
    record = FatalSignal(
        id=process,
        thread=event.thread,
        time=time,
        signal=_name(event.number),
        meaning=signal.strsignal(event.number) or "",
        reason=_reason(event),
        took_it=not event.flags & SignalFlag.IS_FOR_OTHER,
    )
    if event.number in (signal.SIGSEGV, signal.SIGBUS) and 0 < event.code < _SENT_BY_KERNEL:
        record.address = event.detail
    elif event.code in (_SENT_BY_KILL, _SENT_BY_SIGQUEUE, _SENT_BY_TGKILL):
        record.sender = event.detail & 0xFFFFFFFF or None
    if event.status != event.number:
        last = event.status & 0x7F
        record.ending = _name(last) if last else f"exit status {event.status >> 8}"
    return record


class _Unfinished(NamedTuple):
    """A fatal signal whose stack or context may still come."""

    record: FatalSignal
    event: Signalled
    is_last_try: bool = False


class CrashSource(Source):
    """The source of fatal signals. Their stacks come as those of waits do, with a ticket."""

    event_types = (Signalled,)

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._by_process: WeakKeyDictionary[Process, FatalSignal] = WeakKeyDictionary()
        self._unfinished: list[_Unfinished] = []
        self._caught: dict[int, int] = {}  # by thread: the ticket of its last handled fault
        self._unwanted: list[tuple[int, int]] = []  # the threads and tickets of stacks to drop

    def on_event(self, event: Event) -> None:
        assert isinstance(event, Signalled)
        store = self.store
        thread = store.processes.threads.get(event.thread)
        if thread is None or thread.process.is_held:
            return
        if log := store.arenas.log_of(thread):
            event.context = log.context_at(store.ticks.at(event.time))
        if (ticket := self._caught.pop(event.thread, event.ticket)) != event.ticket:
            self._unwanted.append((event.thread, ticket))
        if event.flags & SignalFlag.IS_CAUGHT:
            self._caught[event.thread] = event.ticket
            return
        process = thread.process
        record = _described(event, process.record.id, event.time - store.origin)
        # Several threads can fault at once, and the main one can be first to hear of a kill.
        if (earlier := self._by_process.get(process)) and earlier.took_it >= record.took_it:
            self._unwanted.append((event.thread, event.ticket))
            return
        if (event.number, event.code) == (signal.SIGTRAP, _SENT_BY_KERNEL):
            record.reason = store.probing.explain_breakpoint(process, event.pc - _BREAKPOINT_BYTES)
        if event.pc:  # in case its stack is lost
            record.stack = store.stacks.user_stack(process.space, [event.pc])
            record.end = schema.End.NO_ROOM
        self._by_process[process] = record
        self._unfinished.append(_Unfinished(record, event))
        if record.is_crash and record.took_it:
            store.tree.add_value(
                FATAL_SIGNAL(meaning=record.meaning),
                1,
                thread=event.thread,
                context_hash=event.context,
                moment=event.time,
            )

    def flush(self, is_last: bool) -> None:
        """Writes each signal now and again at the next flush: a stack or a timer can be late."""
        store, threads = self.store, self.store.processes.threads
        unfinished, self._unfinished = self._unfinished, []
        for record, event, is_last_try in unfinished:
            if found := store.waits.take_stack(event.thread, event.ticket):
                record.stack, record.end = found
            if record.context == schema.UNKNOWN_CONTEXT:
                record.context = store.tree.id_of(event.context)
            if self._by_process[threads[event.thread].process] is record:
                store.writer.define(record)
            if not is_last_try:
                self._unfinished.append(_Unfinished(record, event, is_last_try=True))
        for thread in [each for each in self._caught if threads[each].record.end is not None]:
            self._unwanted.append((thread, self._caught.pop(thread)))
        while self._unwanted:
            store.waits.take_stack(*self._unwanted.pop())
