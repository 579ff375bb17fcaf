"""Worker pools, which spread a function over forked processes or the ranks of an MPI job.

Results come in the order of their items, so nothing depends on which worker did the work.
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
from tausample.linux import malloc_tuning

T = TypeVar("T")
R = TypeVar("R")
# For each worker, how many finished results may wait for an earlier one.
_AHEAD = 2


class Link(Protocol):
    """A two-way connection to another process, which carries Python objects."""

    def send(self, obj: Any, /) -> None: ...
    def recv(self) -> Any: ...
    def close(self) -> None: ...


def serve(leader: Link) -> None:
    """A worker's main loop: answers the leader's tasks until it sends None.

    A task is a pickled function, or None if that has not changed, and an item to call it with.
    """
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


def _lost_worker() -> TausampleError:
    return TausampleError(
        "A process that was reading part of the recording died, perhaps for lack of memory.",
        "Use fewer cores, as with `taskset -c 0-3 tausample ...`, or several nodes with mpirun.",
    )


class WorkerPool:
    """A pool of processes that map a function over items.

    This base class has no workers, and so does all the work in the calling process.
    """

    def __init__(self) -> None:
        self._workers: list[Any] = []
        self._busy: dict[Any, int] = {}  # by worker: the index of its item

    def grow_to(self, count: int) -> None:
        """Tells the pool how many processes the coming work is worth. It may ignore that."""

    def _ready(self, may_wait: bool) -> Sequence[Any]:
        """Returns the busy workers whose answers have arrived."""
        return ()

    @property
    def _leader_works(self) -> bool:
        return True

    def _answer(self, worker: Link) -> Any:
        try:
            result, error = worker.recv()
        except (EOFError, OSError):
            raise _lost_worker() from None
        if error:
            raise error
        return result

    def _drop_answers(self) -> None:
        while self._busy:
            self._busy.popitem()[0].recv()

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yields `function(item)` for each item, in order.

        It holds only a few items and results at a time. One map must end before the next begins.
        """
        if not self._workers:
            yield from map(function, items)
            return
        self._drop_answers()
        unsent = dict.fromkeys(self._workers, pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
        tasks, done, given = enumerate(items), dict[int, R](), 0

        def next_task() -> tuple[int, T] | None:
            return next(tasks, None) if len(done) < _AHEAD * (len(self._workers) + 1) else None

        while True:
            for worker in self._workers:
                if worker not in self._busy and (task := next_task()):
                    try:
                        worker.send((unsent.pop(worker, None), task[1]))
                    except OSError:
                        raise _lost_worker() from None
                    self._busy[worker] = task[0]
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
            for worker in ready:
                index = self._busy.pop(worker)
                done[index] = self._answer(worker)

    def close(self) -> None:
        """Ends the workers."""


class Forks(WorkerPool):
    """A pool of forked processes, with at most one for each CPU that this process may use."""

    def __init__(self) -> None:
        super().__init__()
        self._pids: list[int] = []

    def grow_to(self, count: int) -> None:
        count = min(count, len(os.sched_getaffinity(0)))
        try:
            while count > 1 and len(self._workers) < count:
                self._fork()
        except OSError:  # at a limit on processes or descriptors, the workers so far will do
            pass

    def _fork(self) -> None:
        from multiprocessing.connection import Pipe

        ours, theirs = Pipe()
        if pid := os.fork():
            theirs.close()
            self._workers.append(ours)
            self._pids.append(pid)
            return
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            for link in (ours, *self._workers):  # so that the leader's death ends every worker
                link.close()
            malloc_tuning.keep_large()
            serve(theirs)
        finally:
            os._exit(0)

    @property
    def _leader_works(self) -> bool:
        return False

    def _ready(self, may_wait: bool) -> Sequence[Any]:
        poller, by_fd = select.poll(), {worker.fileno(): worker for worker in self._busy}
        for fd in by_fd:
            poller.register(fd, select.POLLIN)
        return [by_fd[fd] for fd, _ in poller.poll(None if may_wait else 0)]

    def close(self) -> None:
        """Ends the workers. A busy one finishes its item first, so no file is left half written."""
        self._busy.clear()
        while self._workers:
            self._workers.pop().close()
        while self._pids:
            with contextlib.suppress(ChildProcessError):  # SIGCHLD was ignored
                os.waitpid(self._pids.pop(), 0)
