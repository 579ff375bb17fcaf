"""Timers and events for Python programs. Outside `tausample run` they do nothing."""

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from tausample import runtime

F = TypeVar("F", bound=Callable[..., Any])
_GROUP_BITS, _GROUP = 0x40000, b"TAU_PYTHON"


class _Absent:
    """Stands in for the runtime outside `tausample run`: every function does nothing."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        self.__dict__[name] = nothing = lambda *arguments: None
        return nothing


def _bound_functions() -> types.SimpleNamespace:
    import ctypes
    from ctypes import c_char_p, c_double, c_int, c_ulong, c_void_p

    prototypes: dict[str, tuple[Any, ...]] = {
        "Tau_get_profiler": (c_void_p, c_char_p, c_char_p, c_ulong, c_char_p),
        "Tau_lite_start_timer": (None, c_void_p, c_int),
        "Tau_lite_stop_timer": (None, c_void_p),
        "Tau_trigger_userevent": (None, c_char_p, c_double),
        "Tau_trigger_context_event": (None, c_char_p, c_double),
        "Tau_disable_instrumentation": (None,),
        "Tau_enable_instrumentation": (None,),
    }
    # The copy that is preloaded, if one is: it may come from another place than ours.
    find = getattr(ctypes.CDLL(None), "tausample_tau_function", None)
    find = find or ctypes.CDLL(str(runtime.LIBRARY)).tausample_tau_function
    find.restype = c_void_p
    # PYFUNCTYPE keeps the GIL, which would cost more to give up than the call takes.
    return types.SimpleNamespace(
        **{
            name: ctypes.PYFUNCTYPE(*prototype)(find(name.encode()))
            for name, prototype in prototypes.items()
        }
    )


@functools.cache
def _library() -> Any:
    if runtime.COLLECTOR_VARIABLE in os.environ:
        with contextlib.suppress(OSError):
            return _bound_functions()
    return _Absent()


def _encoded(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"the name must be a string, not {type(name).__name__}")
    return name.replace("\0", "\\x00").encode(errors="backslashreplace")


def _name_of(function: Callable[..., Any]) -> str:
    """Returns a function's timer name, with its source position in TAU's form."""
    name = getattr(function, "__qualname__", type(function).__qualname__)
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{name} [{{{code.co_filename}}} {{{code.co_firstlineno},0}}]" if code else name


class _Timer:
    """A context manager and decorator that starts and stops one timer of the runtime."""

    def __init__(self, name: str | None) -> None:
        self._name, self._library = name, _library()
        self._handle = name is not None and self._library.Tau_get_profiler(
            _encoded(name), b"", _GROUP_BITS, _GROUP
        )

    def __enter__(self) -> None:
        if self._name is None:
            raise TypeError('a timer in a with statement needs a name: tausample.timer("name")')
        self._library.Tau_lite_start_timer(self._handle, 0)

    def __exit__(self, *error: object) -> None:
        self._library.Tau_lite_stop_timer(self._handle)

    @types.coroutine
    def _each_step(self, steps: Any) -> Generator[Any, Any, Any]:
        """Runs a generator or coroutine with the timer stopped whenever it is suspended."""
        resume, value = steps.send, None
        while True:
            try:
                with self:
                    given = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = steps.send, (yield given)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                resume, value = steps.throw, error

    def __call__(self, function: F) -> F:
        if inspect.isasyncgenfunction(function):
            raise TypeError("an async generator cannot be timed whole; time the code inside it")
        own = self if self._name is not None else _Timer(_name_of(function))

        def plain(*arguments: Any, **keywords: Any) -> Any:
            with own:
                return function(*arguments, **keywords)

        def generator(*arguments: Any, **keywords: Any) -> Any:
            return (yield from own._each_step(function(*arguments, **keywords)))

        async def coroutine(*arguments: Any, **keywords: Any) -> Any:
            return await own._each_step(function(*arguments, **keywords))

        timed = generator if inspect.isgeneratorfunction(function) else plain
        is_coroutine = inspect.iscoroutinefunction(function)
        return cast(F, functools.wraps(function)(coroutine if is_coroutine else timed))


@overload
def timer(name: str | None = None) -> _Timer: ...
@overload
def timer(name: F) -> F: ...
def timer(name: Any = None) -> Any:
    """Times a `with` block or, as a decorator, each call of a function."""
    return _Timer(None)(name) if callable(name) else _Timer(name)


def event(name: str, value: float, *, context: bool = False) -> None:
    """Adds a value to an event's statistics; with `context`, also to those for the open timers."""
    library = _library()
    trigger = library.Tau_trigger_context_event if context else library.Tau_trigger_userevent
    trigger(_encoded(name), float(value))


def pause() -> None:
    """Stops all measurement of this process until `resume`."""
    _library().Tau_disable_instrumentation()


def resume() -> None:
    """Resumes measurement of this process, after `pause` or `--start-paused`."""
    _library().Tau_enable_instrumentation()
