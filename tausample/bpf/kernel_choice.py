"""What --tracepoint and --kprobe mean on this kernel."""

import difflib
import fnmatch
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tausample.bpf import tracefs
from tausample.bpf.counters import UnavailableError
from tausample.bpf.request import Owner, Request
from tausample.errors import TausampleError
from tausample.printable import listed

MAX_TRACEPOINTS, MAX_FUNCTIONS = 256, 128


class Tracepoint(NamedTuple):
    name: str
    event: str | None  # the name for its field's values
    is_signed: bool
    id: int
    field_offset: int
    field_size: int  # 0 for no value


@dataclass
class KernelChoice:
    tracepoints: list[Tracepoint] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _matching(option: str, glob: str, names: Sequence[str], what: str) -> list[str]:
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
    """Also those whose name stands for several functions, which the kernel will not probe."""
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
    warning = f"Not timed, because several functions share the name: {listed(shared)}."
    return KernelChoice(traced, functions, [warning] * bool(shared))


def _check(names: Sequence[str], what: str, most: int, allowed: Sequence[str] | None) -> None:
    for name in names if allowed is not None else ():
        if not any(fnmatch.fnmatchcase(name, glob) for glob in allowed or ()):
            raise UnavailableError(
                f"The site's policy does not allow {name}.",
                f"Of {what} it allows {listed(allowed or ['none'], 8)}; ask the administrator.",
            )
    if len(names) > most:
        raise UnavailableError(
            f"{len(names):,} {what} match, past the limit of {most}.", "Narrow the pattern."
        )


def choose(request: Request, owner: Owner | None) -> KernelChoice:
    if not (request.tracepoints or request.kernel_functions):
        return KernelChoice()
    choice = _look_up(request)
    names = [each.name for each in choice.tracepoints]
    _check(names, "tracepoints", MAX_TRACEPOINTS, owner.tracepoints if owner else None)
    allowed = owner.kernel_functions if owner else None
    _check(choice.functions, "kernel functions", MAX_FUNCTIONS, allowed)
    return choice
