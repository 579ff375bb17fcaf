"""TAU's `pytau`: timers, events and metadata. Outside `tausample run` the calls do nothing."""

from __future__ import annotations

import _thread
import itertools

import _tausample_calls as _calls
from _tausample_calls import encoded as _encoded
from _tausample_calls import runtime as _runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any


class BadArgument(Exception):
    """A number that no timer or event has."""


class _Thread(_thread._local):
    def __init__(self) -> None:
        self.open: list[int] = []  # the timers that it has started, outermost first


_this_thread = _Thread()
_numbers = itertools.count()
_timers: dict[str, int] = {}  # to their numbers
_handles: dict[int, int] = {}  # by a timer's number
_events: dict[str, int] = {}
_event_names: dict[int, bytes] = {}
_groups = {_calls.GROUP: _calls.GROUP_BITS, "TAU_USER": 0x80000000, "TAU_DEFAULT": 0xFFFFFFFF}
_disabled_names: set[str] = set()
_ALL_GROUPS = (1 << 64) - 1
_FIRST_FREE_BIT, _FREE_BITS = 32, 31  # TAU's own groups have the lower ones


# Timers and events


def _timer(name: str, type: str, group: str, more_groups: str) -> int:
    whole = b" ".join((_encoded(name), _encoded(type))).decode().rstrip(" ")
    if whole not in _timers:
        number = next(_numbers)
        _handles[number] = _calls.new_timer(whole, group + more_groups, getProfileGroup(group))
        _timers.setdefault(whole, number)
    return _timers[whole]


def profileTimer(name: str = "None", type: str = "", group: str = _calls.GROUP) -> int:
    """Returns the number of a timer, which is made if it is new."""
    return _timer(name, type, group, "")


def phase(name: str = "None", type: str = "", group: str = _calls.GROUP) -> int:
    """Returns the number of a phase, which is a timer in the group TAU_PHASE too."""
    return _timer(name, type, group, "|TAU_PHASE")


def start(timer: int) -> None:
    """Starts a timer or a phase."""
    if timer not in _handles:
        raise BadArgument(f"{timer!r} is not from profileTimer() or phase()")
    _this_thread.open.append(timer)
    _runtime.Tau_lite_start_timer(_handles[timer], 0)


def stop(timer: Any = None) -> None:
    """Stops a timer. If none is given, or that one is not running, it stops the innermost.

    TAU always stops the innermost, so scripts may give anything.
    """
    started = _this_thread.open
    if started:
        is_outer = timer != started[-1] and timer in started
        stopped = started.pop(-1 - started[::-1].index(timer) if is_outer else -1)
        _runtime.Tau_lite_stop_timer(_handles[stopped])
    elif isinstance(timer, int) and timer in _handles:
        _runtime.Tau_lite_stop_timer(_handles[timer])  # which gives a warning
    else:
        _runtime.Tau_stop_current_timer()


def exit(message: str = "") -> None:
    """Stops all of this thread's timers. The program goes on."""
    _this_thread.open.clear()
    _runtime.Tau_exit(_encoded(message))


def registerEvent(name: str) -> int:
    """Returns the number of an event, which is made if it is new."""
    if name not in _events:
        number = next(_numbers)
        _event_names[number] = _encoded(name)
        _events.setdefault(name, number)
    return _events[name]


def event(event: int, value: float) -> None:
    """Adds a value to an event's statistics."""
    if event not in _event_names:
        raise BadArgument(f"{event!r} is not from registerEvent()")
    _runtime.Tau_trigger_userevent(_event_names[event], float(value))


def metadata(name: str, value: str) -> None:
    """Sets an item of this process's metadata."""
    _runtime.Tau_metadata(_encoded(name), _encoded(value))


def setNode(node: int) -> None:
    """Sets what TAU_PROFILE_GET_NODE returns. The launcher's variables give the rank."""
    _runtime.Tau_set_node(int(node))


# Queries


def getFuncNames() -> tuple[str, ...]:
    """Returns the names of the timers that were made here, or that this thread has started."""
    started = (name for name in _calls.totals() if name and not name.startswith("[tausample"))
    return tuple(dict.fromkeys([*_timers, *started]))


def getCounterNames() -> tuple[str, ...]:
    """Returns the names of the metrics that getFuncVals() gives."""
    return ("TIME",)


def getFuncVals(names: Sequence[str]) -> tuple[tuple[Any, ...], ...]:
    """Returns this thread's totals for some timers, as five tuples.

    Those are the exclusive and the inclusive microseconds, each as a tuple with an item for each
    metric; the calls; the calls of timers inside; and the metrics' names.
    """
    found = _calls.totals()
    chosen = [found.get(_encoded(name).decode().rstrip(" "), _calls.Totals()) for name in names]
    return (
        tuple((each.exclusive,) for each in chosen),
        tuple((each.inclusive,) for each in chosen),
        tuple(each.calls for each in chosen),
        tuple(each.child_calls for each in chosen),
        getCounterNames(),
    )


# Switches


def enableInstrumentation() -> None:
    """Resumes measurement of this process."""
    _runtime.Tau_enable_instrumentation()


def disableInstrumentation() -> None:
    """Stops all measurement of this process, samples too."""
    _runtime.Tau_disable_instrumentation()


def getProfileGroup(name: str) -> int:
    """Returns a group's bit, for enableGroup() and disableGroup()."""
    return _groups.setdefault(name, 1 << _FIRST_FREE_BIT + len(_groups) % _FREE_BITS)


def enableGroup(group: int) -> None:
    """Switches on the timers of the groups with these bits."""
    _runtime.Tau_enable_group(group & _ALL_GROUPS)
    for name in [name for name in list(_disabled_names) if getProfileGroup(name) & group]:
        _disabled_names.discard(name)
        _runtime.Tau_enable_group_name(_encoded(name))


def disableGroup(group: int) -> None:
    """Switches off the timers of the groups with these bits."""
    _runtime.Tau_disable_group(group & _ALL_GROUPS)


def enableGroupName(name: str) -> None:
    """Switches a group's timers on."""
    _runtime.Tau_enable_group_name(_encoded(name))
    _runtime.Tau_enable_group(getProfileGroup(name))


def disableGroupName(name: str) -> None:
    """Switches a group's timers off."""
    _runtime.Tau_disable_group_name(_encoded(name))
    _disabled_names.add(name)


def enableAllGroups() -> None:
    """Switches all timers on."""
    enableGroup(_ALL_GROUPS)


def disableAllGroups() -> None:
    """Switches all timers off. Samples go on."""
    disableGroup(_ALL_GROUPS)


# Memory


def trackMemory() -> None:
    """Asks for the heap to be followed, which takes --memory."""
    _runtime.Tau_track_memory()


def trackMemoryHere() -> None:
    """Records the heap's bytes in use, under --memory."""
    _runtime.Tau_track_memory_here()


def enableTrackingMemory() -> None:
    """Lets trackMemoryHere() record again."""
    _runtime.Tau_enable_tracking_memory()


def disableTrackingMemory() -> None:
    """Keeps trackMemoryHere() from recording."""
    _runtime.Tau_disable_tracking_memory()


# Calls that do nothing


def _needless(*arguments: object) -> None:
    """Does nothing: the collector finds threads by itself, and saves all the time."""


dbDump = dbDumpIncr = dbMergeDump = snapshot = setThread = _needless


def _lacked(name: str) -> Callable[..., None]:
    def call(*arguments: object) -> None:
        """Does nothing, and the run summary says so."""
        _calls.lacks(f"pytau.{name}")

    return call


dbPurge = _lacked("dbPurge")
dumpFuncNames = _lacked("dumpFuncNames")
dumpFuncVals = _lacked("dumpFuncVals")
dumpFuncValsIncr = _lacked("dumpFuncValsIncr")
setInterruptInterval = _lacked("setInterruptInterval")
trackMemoryHeadroom = _lacked("trackMemoryHeadroom")
trackMemoryHeadroomHere = _lacked("trackMemoryHeadroomHere")
enableTrackingMemoryHeadroom = _lacked("enableTrackingMemoryHeadroom")
disableTrackingMemoryHeadroom = _lacked("disableTrackingMemoryHeadroom")
