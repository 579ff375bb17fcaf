"""A team of threads that work together, and the wall time that each cure could save it."""

from dataclasses import dataclass

from tausample.columns.tables import Array

# Threads that have fewer CPUs than this gain nothing from working at once.
LEAST_CORES = 1.3


@dataclass(frozen=True, kw_only=True)
class Team:
    """The threads of one parallel region or of a pool. Times are nanoseconds, summed over them."""

    region: int  # OUTSIDE for a pool
    size: float
    cores: float  # the CPUs that they can use, at most `size`
    wall: float
    work: Array  # of each thread: running, or in a sleep or a read of its own
    running: float  # the part of the work that needs a CPU
    locks: float  # waiting for them
    preempted: float  # amid the work
    idle: float  # waiting for the other threads
    # These are the most of that idling which they can explain.
    behind_single: float = 0  # one thread ran an `omp single`
    behind_delays: float = 0  # a thread was preempted, in MPI, or late by chance

    @property
    def _room(self) -> float:
        """The most that any cure could save: the CPUs still have all the work to do."""
        return max(self.wall - self.running / self.cores, 0) if self.cores >= LEAST_CORES else 0

    @property
    def lasting_imbalance(self) -> float:
        """The idling that the threads' sums of work explain, as the same thread is always last."""
        excess = self.size * float(self.work.max(initial=0)) - float(self.work.sum())
        return min(max(excess, 0), self.idle)

    @property
    def _behind_locks(self) -> float:
        """A thread that got the lock first ends first, and then idles as long as others waited."""
        return min(self.idle - self.lasting_imbalance, self.locks)

    @property
    def lock_gain(self) -> float:
        """What it would save if no thread waited for a lock."""
        beside_slowest = max(self.wall - float(self.work.max(initial=0)), 0)
        return min((self.locks + self._behind_locks) / self.size, beside_slowest, self._room)

    @property
    def single_gain(self) -> float:
        """What it would save if all threads shared the work of `omp single`."""
        idle = min(self.behind_single, self.idle - self._behind_locks)
        return min(idle / self.size, self._room - self.lock_gain)

    @property
    def imbalance(self) -> float:
        """The idling that unequal work explains, whichever thread is last."""
        unexplained = self.idle - self._behind_locks - self.behind_delays
        return max(max(unexplained, self.lasting_imbalance) - self.behind_single, 0)

    @property
    def balance_gain(self) -> float:
        """What it would save if all threads had equal work."""
        return min(self.imbalance / self.size, self._room - self.lock_gain - self.single_gain)
