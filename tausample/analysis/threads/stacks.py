"""Reads the stacks of a tree: the path through the user's code, and the locks beneath it."""

import enum
import functools
import re

import numpy as np

from tausample.analysis import code_kinds, split, support_code, user_code
from tausample.analysis.user_code import NO_FRAME
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, CONTEXT, HELD, OPENMP_IDLE, SAMPLE, TIMER, Site

Path = tuple[Site, ...]  # lines of the user's code, outermost first
Function = tuple[str | None, str | None, int | None]  # a name, a binary and an address

_LIBC = r"_*(GI_+)?(libc_|new_)?"
_TAKING = re.compile(rf"{_LIBC}(pthread_(mutex|rwlock)_(timed|clock)?(rd|wr)?lock\w*|mtx_lock)")
_RELEASING = re.compile(rf"{_LIBC}(pthread_(mutex|rwlock)_unlock\w*|mtx_unlock)")
# glibc calls these only for a lock that is contended, also for its own in malloc, stdio and rand.
_AWAITING = re.compile(rf"{_LIBC}(lll_lock_wait\w*|pthread_spin_lock)")
_WAKING = re.compile(rf"{_LIBC}lll_(un)?lock_wake\w*")
_OTHER_WAIT = re.compile(
    rf"{_LIBC}(pthread_(cond|barrier)_\w+|pthread_\w*join\w*|sem_\w*wait\w*|\w*sleep|p?poll"
    r"|p?select|epoll_\w*wait|p?(read|write)\w*|recv\w*|send\w*|syscall|sched_yield)"
)
_NAME_OF_A_LOCK = re.compile(r"lock|mutex", re.IGNORECASE)
_BODY = re.compile(r"\._omp_fn|\.omp_outlined|\.DIR\.OMP")


class Locking(enum.IntEnum):
    """Where a stack stands with respect to the C library's locks."""

    NONE = 0
    TAKING = 1  # which may have found the lock free
    AWAITING = 2
    RELEASING = 3
    WAKING = 4  # releasing a lock that another thread waits for
    OTHER_WAIT = 5  # in a function that sleeps for some other reason


def function_of(line: Site) -> Function:
    """Returns what all lines of one function have in common."""
    return line.function, line.module, line.address


@functools.cache
def _entered_by(function: str) -> Locking:
    patterns = {
        Locking.TAKING: _TAKING,
        Locking.AWAITING: _AWAITING,
        Locking.RELEASING: _RELEASING,
        Locking.WAKING: _WAKING,
        Locking.OTHER_WAIT: _OTHER_WAIT,
    }
    return next(
        (state for state, form in patterns.items() if form.fullmatch(function)), Locking.NONE
    )


def _beneath(above: Locking, site: Site) -> Locking:
    """Returns the state in a frame that is not the user's."""
    if site.group == Group.PYTHON:
        return Locking.NONE
    function, is_kernel = site.function or "", site.group == Group.KERNEL
    if above == Locking.NONE:
        return above if is_kernel else _entered_by(function)
    # A stripped C library has no name for the functions of the slow path.
    is_slow = is_kernel or not function or "futex" in function
    if above == Locking.TAKING and (is_slow or _entered_by(function) == Locking.AWAITING):
        return Locking.AWAITING
    if above == Locking.RELEASING and (is_slow or _entered_by(function) == Locking.WAKING):
        return Locking.WAKING
    return above


class Stacks:
    """What the stack of each node of a tree says about threads. The arrays are by node."""

    def __init__(self, data: Measurements, user_frames: Array) -> None:
        self.tree, self._user_frames = data.tree, user_frames
        self._user_timers = user_code.timers(data.tree)
        self.binaries = user_code.binaries(data)
        self.path = functools.cache(self._path)
        self.has_user_frame: Array = user_frames != NO_FRAME
        self.in_mpi = code_kinds.in_mpi(self.tree)
        self.in_kernel = np.array(list(map(split.is_kernel, self.tree.sites)))
        self.cause, self.locking, self.in_openmp = self._follow_stacks()

    def _follow_stacks(self) -> tuple[Array, Array, Array]:
        """Returns a wait's cause, the state of Locking, and whether it is in OpenMP's runtime."""
        causes, states, in_openmp = [""], [Locking.NONE], [False]
        is_users = (self._user_frames == np.arange(len(self.tree))).tolist()
        for node, parent, site in self.tree.below_root():
            causes.append((site.function or "") if site.group == Group.CAUSE else causes[parent])
            if is_users[node] or site.kind in (TIMER, CONTEXT) or site.group == Group.CAUSE:
                states.append(Locking.NONE)
                in_openmp.append(False)
            else:
                states.append(_beneath(states[parent], site))
                in_openmp.append(in_openmp[parent] or _is_openmps(site))
        locking = np.array(states, int)
        locking[(locking == Locking.TAKING) & self.tree.is_kind(BLOCKED)] = Locking.AWAITING
        cause = np.array(causes, object)
        locking[cause == "GIL"] = Locking.OTHER_WAIT  # its mutex is none of the program's
        return cause, locking, np.array(in_openmp)

    @functools.cached_property
    def is_work(self) -> Array:
        """Marks the samples of the user's code, and of what it calls other than to synchronise."""
        is_probe = np.array([site.function == HELD.function for site in self.tree.sites])
        is_other = self.in_mpi | self.in_openmp | is_probe | (self.locking != Locking.NONE)
        marks: Array = self.tree.is_kind(SAMPLE) & self.has_user_frame & ~is_other
        return marks

    def _frames(self, node: int) -> list[int]:
        """Returns the user's frames in a stack, or timers above a timer, outermost first."""
        inner = self._user_timers if self.tree.sites[node].kind == TIMER else self._user_frames
        found, frame = [], int(inner[node])
        while frame != NO_FRAME:
            found.append(frame)
            frame = int(inner[self.tree.parents[frame]])
        return found[::-1]

    def _path(self, node: int) -> Path:
        return tuple(user_code.as_written(self.tree, frame) for frame in self._frames(node))

    def path_in_region(self, node: int) -> Path:
        """Returns the part of a path from the body of an OpenMP region on; empty if it has none."""
        names = (self.tree.sites[frame].function or "" for frame in self._frames(node))
        body = next((at for at, name in enumerate(names) if _BODY.search(name)), None)
        return () if body is None else self.path(node)[body:]

    def owner_of_lock(self, node: int) -> str | None:
        """Returns the library's function that the user called, unless that is a lock's own."""
        sites, called = self.tree.sites, None
        while self.has_user_frame[node] and node != self._user_frames[node]:
            called = called if sites[node].group == Group.INLINED else sites[node].function
            node = self.tree.parents[node]
        is_other = called and not _NAME_OF_A_LOCK.search(called)
        return re.sub(rf"^{_LIBC}", "", called) if called and is_other else None


def _is_openmps(site: Site) -> bool:
    function = site.function or ""
    is_runtime = support_code.is_openmp_library(site.module or "")
    return is_runtime or function == OPENMP_IDLE or support_code.is_openmp_function(function)
