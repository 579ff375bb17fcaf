"""Signals: those that a supervisor forwards to its program, and those that stop a collector."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tausample import interrupts
from tausample.sampler.collector.deadline import NOTICE, Deadline

# The other signals are faults of the supervisor itself, or the terminal's job control of it.
FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGVTALRM,
    signal.SIGPROF,
    signal.SIGXCPU,
    signal.SIGURG,
    signal.SIGPWR,
    signal.SIGIO,
    signal.SIGWINCH,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
# What a supervisor must block before it forks, for `wait_and_forward` to receive.
SUPERVISED = FORWARDED | {signal.SIGCHLD}
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Ending(NamedTuple):
    """What a parent learns of a child's end."""

    code: int  # its exit status, or minus its signal
    peak_memory: int  # the most resident KB of any program in it, or in a child that it waited for


def _stop_until_continued() -> None:
    signal.raise_signal(signal.SIGTSTP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])


def wait_and_forward(
    pid: int, should_forward: Callable[[signal.struct_siginfo], bool], *, collector: int
) -> Ending:
    """Forwards signals to a child until it ends.

    The process `collector` is told of each SIGTERM, so that it can save early.
    """
    while True:
        ended, status, usage = os.wait4(pid, os.WNOHANG)
        if ended:
            return Ending(os.waitstatus_to_exitcode(status), usage.ru_maxrss)
        received = signal.sigwaitinfo(SUPERVISED)
        is_forwarded = received.si_signo != signal.SIGCHLD and should_forward(received)
        if is_forwarded:
            os.kill(pid, received.si_signo)
        if received.si_signo == signal.SIGTERM:
            os.kill(collector, NOTICE)
        if received.si_signo == signal.SIGTSTP:
            _stop_until_continued()
            if is_forwarded:
                os.kill(pid, signal.SIGCONT)


def shield_collector() -> None:
    """Keeps the program's signals from a newly forked collector.

    It gets a session of its own, away from the terminal. It ignores SIGUSR1 and SIGUSR2, which a
    batch system may send to all of a job's processes as a warning.
    """
    os.setsid()
    interrupts.catch()
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM, NOTICE])  # until it records


@contextlib.contextmanager
def stop_requests(deadline: Deadline) -> Iterator[int]:
    """Gives a descriptor that becomes readable when a signal arrives, for `reason_to_stop`."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable)
    signal.signal(signal.SIGINT, lambda *_: None)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: deadline.warn())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, NOTICE])
    try:
        yield readable
    finally:
        signal.set_wakeup_fd(-1)
        interrupts.catch()


def reason_to_stop(requests_fd: int, *, outlasts_sigterm: bool) -> str | None:
    """Reads one signal from `stop_requests`. Returns why recording stops, or None if it goes on."""
    received = os.read(requests_fd, 1)[0]
    if received not in _STOPPING or (received == signal.SIGTERM and outlasts_sigterm):
        return None
    return f"stopped by {signal.Signals(received).name}"
