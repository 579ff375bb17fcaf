"""Decides which threads are idle. An idle thread adds its samples to every figure, but no waiting.

Without this rule, the sleeping helper threads of MPI would triple every rank's wall time.
"""

import numpy as np

from tausample.analysis.rules.thread_times import ThreadTimes
from tausample.columns import tables
from tausample.columns.tables import Array

# A thread with no timer that computes for no more of its life than this only waits.
_IDLE_SHARE = 0.02
# One that waits for Python's GIL for more than this share of it has work, however little it runs.
_HELD_UP_SHARE = 0.25
# For a thread to be waited for, the main thread must have waited at least this share as long.
_WAITED_SHARE = 0.5
# Helper threads and pools live about as long as their process: for more than this share of it.
_LASTING_SHARE = 0.85
# A main thread's waiting counts if other threads leave over this share of its life unexplained.
_UNEXPLAINED_SHARE = 0.2


def _computing(threads: ThreadTimes) -> Array:
    """How long each thread computed."""
    if not threads.has_waits:
        return threads.sampled
    # The kernel's clock is a bound, because in a short attach the moments before waits are
    # measured would pass for work.
    if threads.has_clock_samples:
        # That clock also speaks for a thread whose samples were lost.
        computing: Array = np.fmax(threads.sampled, np.minimum(threads.running, threads.cpu_time))
    else:
        computing = np.fmin(threads.running, threads.cpu_time)
    return computing


def _own_waits(threads: ThreadTimes, *, is_short_lived: Array) -> Array:
    """How long each thread was blocked in waits of its own, such as sleeps and reads.

    The perf backend reads only some of a thread's short waits, so those stand for the rest. If it
    has read none, the waits of a short-lived thread count as its own; but never in a rank, since
    MPI's helper threads live only while MPI does.
    """
    known = threads.blocked - threads.cause_unknown
    share_if_unread = 0 if threads.has_ranks else is_short_lived
    share = np.where(known > 0, threads.in_own_wait / np.maximum(known, 1), share_if_unread)
    own: Array = threads.in_own_wait + share * threads.cause_unknown
    return own


def _waited_for(threads: ThreadTimes) -> Array:
    """Marks each thread that its main thread seems to wait for, and that main thread.

    No backend sees who wakes whom. So this looks for a main thread that was blocked as in a join,
    for longer than another thread's work explains, while a thread had a wait of its own, such as a
    sleep or a read. Helper threads and pools wait for work instead, in a futex or a poll.
    """
    distinct, process = np.unique(threads.process, return_inverse=True)

    def most_in_process(values: Array, among: Array) -> Array:
        most = np.zeros(len(distinct))
        np.maximum.at(most, process[among], values[among])
        return most[process]

    is_main = threads.is_main
    joining = most_in_process(threads.in_futex + threads.cause_unknown, is_main)
    unexplained = joining - most_in_process(_computing(threads) + threads.preempted, ~is_main)
    is_short_lived = threads.life < _LASTING_SHARE * most_in_process(threads.life, is_main)
    own_wait = _own_waits(threads, is_short_lived=is_short_lived)
    is_mostly_own = own_wait > threads.blocked - own_wait
    is_awaited = ~is_main & is_mostly_own & (unexplained >= _WAITED_SHARE * own_wait)
    marks: Array = is_awaited | (is_main & (most_in_process(is_awaited, is_awaited) > 0))
    return marks


def _waits_beside_workers(threads: ThreadTimes, is_kept: Array) -> Array:
    """Marks each main thread that has working threads, but does not only wait for them.

    It either has sleeps, reads or polls that outlast the work of any of them, or it lives for
    longer than all of them together.
    """
    distinct, process = np.unique(threads.process, return_inverse=True)
    most_work = np.zeros(len(distinct))
    np.maximum.at(most_work, process[is_kept], (_computing(threads) + threads.preempted)[is_kept])
    lives = np.bincount(process, threads.life * is_kept, len(distinct))[process]
    not_joining = threads.blocked - threads.in_futex - threads.for_gil - threads.cause_unknown
    unexplained = np.maximum(not_joining - most_work[process], threads.life - lives)
    marks: Array = threads.is_main & (lives > 0) & (unexplained > _UNEXPLAINED_SHARE * threads.life)
    return marks


def _firsts(threads: ThreadTimes) -> Array:
    """The index of each rank's first thread."""
    alive = np.flatnonzero(threads.life)
    firsts: Array = alive[np.unique(threads.rank[alive], return_index=True)[1]]
    return firsts


def _outlives_its_rank(threads: ThreadTimes, is_kept: Array) -> Array:
    """Marks each rank's first thread, if it lives for longer than all kept threads together.

    That is a script or a parent process, which also waits while none of its children works.
    """
    distinct, rank = np.unique(threads.rank, return_inverse=True)
    lives = np.bincount(rank, threads.life * is_kept, len(distinct))[rank]
    firsts, marks = _firsts(threads), np.zeros(len(is_kept), bool)
    marks[firsts] = (threads.life - lives > _UNEXPLAINED_SHARE * threads.life)[firsts]
    return marks


def find(threads: ThreadTimes) -> Array:
    """Marks the threads that have no timer, hardly compute, and are not waited for.

    A rank that would have only idle threads keeps its first. A main thread is kept if its waits
    make up wall time that no other thread accounts for.
    """
    is_busy = threads.has_timers | (_computing(threads) > _IDLE_SHARE * threads.life)
    is_busy |= threads.for_gil > _HELD_UP_SHARE * threads.life
    firsts = _firsts(threads)
    is_busy[firsts[~tables.is_in(threads.rank[firsts], set(threads.rank[is_busy].tolist()))]] = True
    is_kept = is_busy | _waited_for(threads)
    is_kept |= _waits_beside_workers(threads, is_kept)
    is_kept |= _outlives_its_rank(threads, is_kept)
    is_idle: Array = ~is_kept & (threads.life > threads.sampled)
    return is_idle
