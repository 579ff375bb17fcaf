"""Records the signal that ended each process, with the stack and timer of the thread it hit."""

import signal
from weakref import WeakKeyDictionary

import numpy as np

from tausample import moments
from tausample.bpf.events import Signalled
from tausample.bpf.signals import SignalFlag
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.processes import Process, Processes
from tausample.sampler.stacks import Stacks
from tausample.sampler.timer_tree import TimerTree
from tausample.sampler.waits import Waits

# By si_code, from 1 (asm-generic/siginfo.h).
_FAULTS: dict[int, tuple[str, ...]] = {
    signal.SIGSEGV: ("address not mapped", "access not permitted"),
    signal.SIGBUS: ("misaligned access", "past a mapped file's end, or a full disk"),
    signal.SIGILL: ("illegal instruction",) * 2,
    signal.SIGFPE: (
        *("integer division by zero", "integer overflow", "floating-point division by zero"),
        *("floating-point overflow", "floating-point underflow", "inexact result"),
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


def _name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def _reason(event: Signalled) -> str | None:
    if flagged := [text for flag, text in _REASONS.items() if event.flags & flag]:
        return flagged[0]
    if (event.number, event.code) == (signal.SIGSEGV, _SENT_BY_KERNEL):
        return "general protection fault, as from a wild pointer or a misaligned vector"
    return dict(enumerate(_FAULTS.get(event.number, ()), 1)).get(event.code)


def _described(event: Signalled, process: int, time: int) -> schema.Death:
    meaning = signal.strsignal(event.number) or ""
    death = schema.Death(process, event.thread, time, _name(event.number), meaning, _reason(event))
    if event.number in (signal.SIGSEGV, signal.SIGBUS) and 0 < event.code < _SENT_BY_KERNEL:
        death.address = event.detail
    elif event.code in (_SENT_BY_KILL, _SENT_BY_SIGQUEUE, _SENT_BY_TGKILL):
        death.sender = event.detail & 0xFFFFFFFF or None
    if event.status != event.number:
        last = event.status & 0x7F
        death.ending = _name(last) if last else f"exit status {event.status >> 8}"
    death.took_it = not event.flags & SignalFlag.IS_FOR_OTHER
    return death


class Deaths:
    def __init__(
        self,
        processes: Processes,
        stacks: Stacks,
        waits: Waits,
        tree: TimerTree,
        writer: Writer,
        origin: int,
    ) -> None:
        self._processes, self._stacks, self._waits, self._tree = processes, stacks, waits, tree
        self._writer, self._origin = writer, origin
        self._by_process: WeakKeyDictionary[Process, schema.Death] = WeakKeyDictionary()
        self._unfinished: list[tuple[schema.Death, Signalled, bool]] = []  # True: its last turn
        self._caught: dict[int, int] = {}  # by thread: the ticket of its last handled fault
        self._unwanted: list[tuple[int, int]] = []

    def add(self, event: Signalled) -> None:
        thread = self._processes.threads.get(event.thread)
        if thread is None or thread.process.is_held:
            return
        if (ticket := self._caught.pop(event.thread, event.ticket)) != event.ticket:
            self._unwanted.append((event.thread, ticket))
        if event.flags & SignalFlag.IS_CAUGHT:
            self._caught[event.thread] = event.ticket
            return
        process = thread.process
        death = _described(event, process.record.id, event.time - self._origin)
        # Several threads can fault at once, and the main one can be first to hear of a kill.
        if (earlier := self._by_process.get(process)) and earlier.took_it >= death.took_it:
            self._unwanted.append((event.thread, event.ticket))
            return
        if event.pc:  # in case its stack is lost
            death.stack = self._stacks.user_stack(process.space, [event.pc])
            death.end = schema.End.NO_ROOM
        self._by_process[process] = death
        self._unfinished.append((death, event, False))
        if death.is_crash and death.took_it:
            self._add_taus_event(death, event)

    def _add_taus_event(self, death: schema.Death, event: Signalled) -> None:
        record = self._tree.event(f"TAU_SIGNAL ({death.meaning})", has_context=True)
        place = {"thread": event.thread, "context": event.context, "event": record.id}
        columns = {name: np.array([value], np.uint64) for name, value in place.items()}
        self._tree.add_values(columns | moments.of_values(np.ones(1)))

    def write(self) -> None:
        """After the timers are read. A stack or a timer can still be a slice late."""
        unfinished, self._unfinished = self._unfinished, []
        for death, event, is_last_turn in unfinished:
            if found := self._waits.take_stack(event.thread, event.ticket):
                death.stack, death.end = found
            if death.context == schema.UNKNOWN_CONTEXT:
                death.context = self._tree.id_of(event.context)
            if self._by_process[self._processes.threads[event.thread].process] is death:
                self._writer.define(death)
            self._unfinished += [(death, event, True)] * (not is_last_turn)
        threads = self._processes.threads
        for thread in [each for each in self._caught if threads[each].record.end is not None]:
            self._unwanted.append((thread, self._caught.pop(thread)))
        while self._unwanted:
            self._waits.take_stack(*self._unwanted.pop())
