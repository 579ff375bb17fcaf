"""Builds profiles of OpenMP teams and of pools of threads, whose figures are known."""

from support.stack_profiles import LIBC, StackProfile, frame
from tausample.catalog.groups import Group
from tausample.profile.tree import BLOCKED, PREEMPTED, ROOT, TIMER, Site

PROGRAM = "/home/ann/app"


def own(function, line):
    """A frame of the user's code."""
    return frame(function, PROGRAM, "app.c", line)


def libc(*functions):
    return tuple(frame(function, LIBC) for function in functions)


def construct(kind, function, line, module=PROGRAM):
    return Site(TIMER, Group.OPENMP, f"OpenMP_{kind} {function}", "app.c", line, module)


MAIN = own("main", 5)
CRITICAL = construct("Mutex_Waiting_Critical", "deposit", 31)


class ThreadProfile(StackProfile):
    """Processes whose threads may use CPUs 0 to 127, unless they say otherwise."""

    def thread(self, seconds, **columns):
        first = [t for t in self._threads if t["rank"] == columns.get("rank", 0)]
        name = "work" if first else "app"
        given = {"number": len(first), "name": name, "host": "node", "allowed_cpus": "0-127"}
        return super().thread(seconds, **given | columns)

    def called(self, calls, seconds, *timers):
        self._add(self._under(ROOT, timers), calls, seconds)
        self._add(ROOT, 0, -seconds)
        return self

    def waited(self, cause, seconds, *frames, count=1, timers=()):
        """Adds waits. With no cause they are preemptions."""
        kind = BLOCKED if cause else PREEMPTED
        sites = [Site(kind, Group.CAUSE, cause or "waiting for a CPU")]
        sites += [each._replace(kind=kind) for each in frames]
        self._add(self._under(self.tree.context(self._under(ROOT, timers)), sites), count, seconds)
        return self

    def in_region(self, work, barrier, *, calls=10, inside=(), preempted=0, module=PROGRAM):
        """Adds the thread's part of the region in `solve`. `inside` has timers, calls and times."""
        kinds = ("Parallel_Region", "Implicit_Task", "Sync_Region_Barrier_Implicit")
        region, task, last_barrier = (construct(kind, "solve", 20, module) for kind in kinds)
        self.called(calls if self._threads[-1]["number"] == 0 else 0, 0, region)
        self.called(calls, work + preempted, region, task)
        self.called(calls, barrier, region, task, last_barrier)
        for timer, count, seconds in inside:
            self.called(count, seconds, region, task, timer)
        if preempted:
            self.waited(None, preempted, count=calls, timers=(region, task))
        body = MAIN, own("solve", 20), own("solve._omp_fn.0", 22), own("kernel", 90)
        return self.sampled(work, *body, timers=(region, task))
