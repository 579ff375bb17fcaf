"""TAU's `tau`: runs code with a timer for each Python function and built-in that it calls.

Outside `tausample run` the code only runs. As a command: python -m tau SCRIPT [ARGUMENT...]
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys

import _tausample_calls as _calls
from _tausample_calls import runtime as _runtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

__all__ = ["Profile", "exitAllThreads", "help", "run", "runctx"]

_OWN_FOLDER = os.path.dirname(__file__)
_NO_TIMER = 0
_MOST_CODE_OBJECTS = 1 << 16  # that are kept alive, so that their ids stay theirs


def _is_own(code: CodeType) -> bool:
    """Such code gets no timer, which the one that `pytau.start` opens would overlap."""
    return os.path.dirname(code.co_filename) == _OWN_FOLDER


def _timer_for(code: CodeType) -> int:
    if _is_own(code) or code.co_filename == "<string>":  # a statement has its own timer
        return _NO_TIMER
    name = getattr(code, "co_qualname", code.co_name)
    return _calls.new_timer(f"{name} [{{{code.co_filename}}} {{{code.co_firstlineno},0}}]")


def _new_hook(started: list[int], times_builtins: bool) -> Callable[[FrameType, str, Any], None]:
    """Returns a function for `sys.setprofile`, which keeps the open timers in `started`."""
    start, stop = _runtime.Tau_lite_start_timer, _runtime.Tau_lite_stop_timer
    functions: dict[int, tuple[int, bool, CodeType]] = {}  # the timer, and whether it is ours
    builtins: dict[str, int] = {}

    def hook(frame: FrameType, event: str, called: Any) -> None:
        if event != "call" and event != "c_call":
            # The calls that were under way when the hook was set return too.
            if started and (timer := started.pop()):
                stop(timer)
            return
        code = frame.f_code
        if id(code) not in functions:
            if len(functions) >= _MOST_CODE_OBJECTS:
                functions.clear()
            functions[id(code)] = _timer_for(code), _is_own(code), code
        timer, is_own, _ = functions[id(code)]
        if event == "c_call":
            if is_own or not times_builtins:
                timer = _NO_TIMER
            elif not (timer := builtins.get(called.__name__, _NO_TIMER)):
                timer = builtins[called.__name__] = _calls.new_timer(called.__name__)
        started.append(timer)
        if timer:
            start(timer, 0)

    return hook


class _Thread(_thread._local):
    def __init__(self) -> None:
        self.profile: Profile | None = None  # the one that has set this thread's hook
        self.started: list[int] = []
        self.earlier_hook: Any = None


_this_thread = _Thread()


class Profile:
    """Times the calls of the thread that enables it. It takes the arguments of `cProfile`'s."""

    def __init__(
        self,
        timer: object = None,
        timeunit: float = 0.0,
        subcalls: bool = True,
        builtins: bool = True,
    ) -> None:
        self._times_builtins = builtins

    def enable(self, subcalls: bool = True, builtins: bool | None = None) -> None:
        """Begins to time calls, unless a profile is doing so already."""
        if _calls.is_profiled and _this_thread.profile is None:
            _this_thread.profile, _this_thread.earlier_hook = self, sys.getprofile()
            times_builtins = self._times_builtins if builtins is None else builtins
            sys.setprofile(_new_hook(_this_thread.started, times_builtins))

    def disable(self) -> None:
        """Stops the timers of the calls under way, and times no more."""
        if _this_thread.profile is self:
            earlier = _this_thread.earlier_hook
            sys.setprofile(earlier if callable(earlier) else None)
            _this_thread.profile = None
            while _this_thread.started:
                _runtime.Tau_lite_stop_timer(_this_thread.started.pop())

    def runcall(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        self.enable()
        try:
            return function(*arguments, **keywords)
        finally:
            self.disable()

    def runcall_with_node(
        self, node: int, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        _runtime.Tau_set_node(int(node))
        return self.runcall(function, *arguments, **keywords)

    def run(self, statement: str | CodeType) -> Profile:
        names = vars(sys.modules["__main__"])
        return self.runctx(statement, names, names)

    def runctx(self, statement: str | CodeType, globals: Any, locals: Any) -> Profile:
        timer = _calls.new_timer(statement) if isinstance(statement, str) else _NO_TIMER
        if timer:
            _runtime.Tau_lite_start_timer(timer, 0)
        try:
            self.runcall(exec, statement, globals, locals)
        finally:
            _runtime.Tau_lite_stop_timer(timer)
        return self

    def runmodule(self, name: str, newname: str = "__main__") -> Profile:
        import runpy

        self.runcall(runpy.run_module, name, run_name=newname, alter_sys=True)
        return self

    runmoduledir = runmodule

    def exitAllThreads(self) -> None:
        exitAllThreads()

    def dump_stats(self, file: object) -> None:
        """Writes no file, and the run summary says so."""
        _calls.lacks("tau.Profile.dump_stats")

    def print_stats(self, sort: object = -1) -> None:
        """Does nothing, as in TAU."""

    def clear(self) -> None:
        """Does nothing, as in TAU."""


def _run(work: Callable[[Profile], object], filename: str | None) -> None:
    """`sys.exit` ends only the work, as it does under `cProfile.run`."""
    profile = Profile()
    if filename:
        profile.dump_stats(filename)
    with contextlib.suppress(SystemExit):
        work(profile)


def run(statement: str, filename: str | None = None, sort: object = -1) -> None:
    """Runs a statement with the names of `__main__`, under a timer that is named after it."""
    _run(lambda profile: profile.run(statement), filename)


def runctx(statement: str, globals: Any, locals: Any, filename: str | None = None) -> None:
    """Runs a statement with the given names."""
    _run(lambda profile: profile.runctx(statement, globals, locals), filename)


def runmodule(modname: str, filename: str | None = None) -> None:
    """Runs a module or a package as `__main__`, as `python -m` does."""
    _run(lambda profile: profile.runmodule(modname), filename)


runmoduledir = runmodule


def exitAllThreads() -> None:
    """Stops this thread's timers, and ends the measurement of this process."""
    if _this_thread.profile:
        _this_thread.profile.disable()
    _runtime.Tau_exit(b"")
    _runtime.Tau_disable_instrumentation()


def writeProfiles(prefix: str = "profile") -> None:
    """Does nothing: the collector saves all the time."""


def get_ctau_python_version() -> tuple[int, ...]:
    """Returns the version of Python that this module suits, which is the running one."""
    return sys.version_info[:3]


def help() -> None:
    print(__doc__)


def main() -> None:
    """Runs the script that the command line names."""
    import runpy

    del sys.argv[0]
    if not sys.argv or not os.path.exists(sys.argv[0]):
        sys.exit("usage: python -m tau SCRIPT [ARGUMENT...]")
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    Profile().runcall(runpy.run_path, sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
