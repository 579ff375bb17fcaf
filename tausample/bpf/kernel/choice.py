"""Matches the patterns of --tracepoint and --kprobe against the running kernel."""

import difflib
import fnmatch
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tausample.backend.errors import UnavailableError
from tausample.backend.kernel_choice import KernelChoice, Tracepoint
from tausample.backend.request import Owner, Request
from tausample.catalog import backends
from tausample.errors import TausampleError
from tausample.linux import tracefs
from tausample.text.printable import listed

MAX_TRACEPOINTS, MAX_FUNCTIONS = 256, 128


def _matching(option: str, glob: str, names: Sequence[str], what: str) -> list[str]:
    """Returns the names that match a pattern. If none does, the error suggests near ones."""
    if found := fnmatch.filter(names, glob):
        return found
    near = difflib.get_close_matches(glob, [n for n in names if n[:2] == glob[:2]] or names, 3)
    cure = f"Did you mean {', '.join(near)}?" if near else "Check its spelling."
    raise UnavailableError(f"{option} '{glob}' is no {what} of this kernel.", cure)


def _tracepoints(root: Path, texts: Sequence[str]) -> list[Tracepoint]:
    known, traced = tracefs.tracepoints(root), {}
    for text in texts:
        group, name, field, *rest = [*text.split(":"), "", ""]
        if not (group and name) or any(rest):
            raise UnavailableError(
                f"--tracepoint '{text}' is not GROUP:NAME or GROUP:NAME:FIELD.",
                "Write it like syscalls:sys_enter_write:count.",
            )
        for each in _matching("--tracepoint", f"{group}:{name}", known, "tracepoint"):
            number, fields = tracefs.describe(root, each)
            if field and field not in fields:
                raise UnavailableError(
                    f"{each} has no numeric field {field}.",
                    f"It has {', '.join(fields) or 'none'}.",
                )
            offset, size, is_signed = fields[field] if field else (0, 0, False)
            event = f"{each}:{field}" if field else None
            traced[each, event] = Tracepoint(each, event, is_signed, number, offset, size)
    with_fields = {name for name, event in traced if event}
    return [each for (name, event), each in traced.items() if event or name not in with_fields]


def _functions(root: Path, globs: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the matching functions with unique names, and then the ambiguous names.

    The kernel will not probe a name that stands for several functions.
    """
    known = Counter(tracefs.kernel_functions(root))
    names = [name for name in known if ".cold" not in name]
    found = {
        each: None for glob in globs for each in _matching("--kprobe", glob, names, "function")
    }
    return [name for name in found if known[name] == 1], [name for name in found if known[name] > 1]


def _look_up(request: Request) -> KernelChoice:
    try:
        with tracefs.opened() as root:
            traced = _tracepoints(root, request.tracepoints) if request.tracepoints else []
            globs = request.kernel_functions
            functions, shared = _functions(root, globs) if globs else ([], [])
    except OSError as error:
        raise TausampleError(
            f"tracefs cannot be read ({error.strerror}).", "Run as root."
        ) from error
    if shared and not functions:
        raise UnavailableError(
            f"Several kernel functions are called {shared[0]}.", "Probe a caller."
        )
    warnings = [backends.AMBIGUOUS_KERNEL_FUNCTIONS(functions=shared)] if shared else []
    return KernelChoice(traced, functions, warnings)


def _check(names: Sequence[str], what: str, most: int, allowed: Sequence[str] | None) -> None:
    """Refuses too many names, and any outside the patterns `allowed`; None allows all."""
    for name in names if allowed is not None else ():
        if not any(fnmatch.fnmatchcase(name, glob) for glob in allowed or ()):
            raise UnavailableError(
                f"The daemon's policy does not allow {name}.",
                f"Of {what} it allows {listed(allowed or ['none'], 8)}; ask the administrator.",
            )
    if len(names) > most:
        raise UnavailableError(
            f"{len(names):,} {what} match, past the limit of {most}.", "Narrow the pattern."
        )


def choose(request: Request, owner: Owner | None) -> KernelChoice:
    """Returns what the request's patterns match. Raises TausampleError if that cannot be had."""
    if not (request.tracepoints or request.kernel_functions):
        return KernelChoice()
    choice = _look_up(request)
    names = [each.name for each in choice.tracepoints]
    _check(names, "tracepoints", MAX_TRACEPOINTS, owner.tracepoints if owner else None)
    allowed = owner.kernel_functions if owner else None
    _check(choice.functions, "kernel functions", MAX_FUNCTIONS, allowed)
    return choice
