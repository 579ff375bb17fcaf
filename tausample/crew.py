"""Spreads a function over other processes: forked ones, or the ranks of an MPI job.

Results come in the order of their items, so nothing depends on who did the work.
"""

import contextlib
import os
import pickle
import select
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from tausample.errors import TausampleError

T = TypeVar("T")
R = TypeVar("R")
# How many results for each member may wait for an earlier one.
_AHEAD = 2


class Link(Protocol):
    """To another process."""

    def send(self, obj: Any, /) -> None: ...
    def recv(self) -> Any: ...
    def close(self) -> None: ...


def serve(leader: Link) -> None:
    """A member's life. A task is an item, and its function if that has changed."""
    function: Callable[[Any], Any]
    answer: tuple[Any, Exception | None]
    while task := leader.recv():
        try:
            if task[0]:
                function = pickle.loads(task[0])
            answer = function(task[1]), None
        except TausampleError as error:
            answer = None, TausampleError(error.cause, error.cure)
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = None, error
        leader.send(answer)


def _lost_member() -> TausampleError:
    return TausampleError(
        "A process that was reading part of the recording died, perhaps for lack of memory.",
        "Use fewer cores, as with `taskset -c 0-3 tausample ...`, or several nodes with mpirun.",
    )


class Crew:
    """With no members, all is done here."""

    def __init__(self) -> None:
        self._members: list[Any] = []
        self._busy: dict[Any, int] = {}  # the index of each one's item

    def grow_to(self, count: int) -> None:
        """Tells how many processes the work to come is worth."""

    def _ready(self, may_wait: bool) -> Sequence[Any]:
        """The busy members whose answers have come."""
        return ()

    @property
    def _leader_works(self) -> bool:
        return True

    def _answer(self, member: Link) -> Any:
        try:
            result, error = member.recv()
        except (EOFError, OSError):
            raise _lost_member() from None
        if error:
            raise error
        return result

    def _drop_answers(self) -> None:
        while self._busy:
            self._busy.popitem()[0].recv()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Holds only a few items and results at a time. One map must end before the next."""
        if not self._members:
            yield from map(function, items)
            return
        self._drop_answers()
        unsent = dict.fromkeys(self._members, pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
        tasks, done, given = enumerate(items), dict[int, R](), 0

        def next_task() -> tuple[int, T] | None:
            return next(tasks, None) if len(done) < _AHEAD * (len(self._members) + 1) else None

        while True:
            for member in self._members:
                if member not in self._busy and (task := next_task()):
                    try:
                        member.send((unsent.pop(member, None), task[1]))
                    except OSError:
                        raise _lost_member() from None
                    self._busy[member] = task[0]
            if ready := self._ready(may_wait=False):
                pass
            elif given in done:
                yield done.pop(given)
                given += 1
            elif self._leader_works and (task := next_task()):
                done[task[0]] = function(task[1])
            elif self._busy:
                ready = self._ready(may_wait=True)
            else:
                return
            for member in ready:
                index = self._busy.pop(member)
                done[index] = self._answer(member)

    def close(self) -> None:
        """Lets the members go."""


class Forks(Crew):
    """One process for each core that we may use, once there is work enough."""

    def __init__(self) -> None:
        super().__init__()
        self._pids: list[int] = []

    def grow_to(self, count: int) -> None:
        count = min(count, len(os.sched_getaffinity(0)))
        try:
            while count > 1 and len(self._members) < count:
                self._fork()
        except OSError:  # a limit on processes or descriptors: those that there are will do
            pass

    def _fork(self) -> None:
        from multiprocessing.connection import Pipe

        ours, theirs = Pipe()
        if pid := os.fork():
            theirs.close()
            self._members.append(ours)
            self._pids.append(pid)
            return
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            for link in (ours, *self._members):  # so that the leader's death ends every member
                link.close()
            serve(theirs)
        finally:
            os._exit(0)

    @property
    def _leader_works(self) -> bool:
        return False

    def _ready(self, may_wait: bool) -> Sequence[Any]:
        poller, by_fd = select.poll(), {member.fileno(): member for member in self._busy}
        for fd in by_fd:
            poller.register(fd, select.POLLIN)
        return [by_fd[fd] for fd, _ in poller.poll(None if may_wait else 0)]

    def close(self) -> None:
        """A busy member finishes its item first, so that it leaves no file half written."""
        self._busy.clear()
        while self._members:
            self._members.pop().close()
        while self._pids:
            with contextlib.suppress(ChildProcessError):  # SIGCHLD was ignored
                os.waitpid(self._pids.pop(), 0)
