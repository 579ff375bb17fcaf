"""Generates and builds timers around a C library's functions."""

import fnmatch
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tausample import runtime
from tausample.errors import TausampleError
from tausample.runtime import apis
from tausample.wrap.compiler import Compiler, first_error, run_tool
from tausample.wrap.prototypes import Prototype, declared_in, include_lines

LINK_FILE = "link"
_SOURCE, _OBJECT = "timers.c", "timers.o"
# A wrapper's frame would be in the way of these.
_NEEDS_OWN_CALLER = re.compile(
    r"_*(sig)?(set|long)jmp|vfork|(get|set|swap)context|dl(m?open|v?sym|addr)"
)


class Result(NamedTuple):
    """The names of the functions that were wrapped, and of those that could not be."""

    timed: list[str]
    left_out: list[str]


def _chosen(declared: list[Prototype], globs: Sequence[str]) -> list[Prototype]:
    """Returns the functions that match `globs`.

    With no globs these are all but private ones and the profiling interface (PMPI_ and the like),
    which leads to the same functions.
    """
    names = {each.name for each in declared}
    for glob in globs:
        if not fnmatch.filter(names, glob):
            raise TausampleError(
                f"--only '{glob}' matches no function of the header.", "Check its spelling."
            )
    if globs:
        return [each for each in declared if any(fnmatch.fnmatchcase(each.name, g) for g in globs)]
    twins = {front + name for name in names if apis.entry_for(name) for front in "pPQ"}
    return [
        e for e in declared if not e.name.startswith(("_", "PMPI", "QMPI")) and e.name not in twins
    ]


def _wrapper(function: Prototype, library: str) -> str:
    entry = apis.entry_for(function.name)
    lists = (
        [f"TYPE({kind}) a{index}" for index, kind in enumerate(function.parameters)] or ["void"],
        [f"VALUE({kind})" for kind in function.parameters],
        [f"a{index}" for index in range(len(function.parameters))],
    )
    group = entry.function.api.upper() if entry else library
    arguments = ", ".join(f"({', '.join(each)})" for each in lists)
    macro = "WRAP_IF_LINKED" if entry else "WRAP"
    return f'#undef {function.name}\n{macro}({function.name}, "{group}", {arguments})\n'


def _table(functions: list[Prototype]) -> str:
    """The struct tausample_wrappers of a preloaded library, which the runtime searches by name."""
    names = sorted(each.name for each in functions if not apis.entry_for(each.name))
    rows = "".join(f'{{"{name}", (void *)tausample_{name}}},\n' for name in names)
    return (
        f"#ifndef LINKED\nstatic const struct tausample_row tausample_rows[] = {{\n{rows}{{0}}}};\n"
        f"struct tausample_wrappers tausample_wrappers = {{0, {len(names)}, tausample_rows}};\n"
        "#endif\n"
    )


def _compile(
    functions: list[Prototype], top: str, library: str, compiler: Compiler, folder: Path
) -> tuple[set[str], str]:
    """Returns the functions that the compiler refuses, and its messages if it failed."""
    source = folder / _SOURCE
    wrappers = "".join(_wrapper(each, library) for each in functions)
    source.write_bytes(os.fsencode(top + wrappers + _table(functions)))
    common = ("-O1", "-fPIC", "-fexceptions", "-ftrack-macro-expansion=0", source)
    commands = (
        ("-shared", "-fvisibility=hidden", "-o", folder / runtime.wrapper_library(library)),
        ("-DLINKED", "-ffunction-sections", "-c", "-o", folder / _OBJECT),
    )
    with ThreadPoolExecutor(len(commands)) as side_by_side:
        results = list(side_by_side.map(lambda each: compiler.run(*common, *each), commands))
    messages = "".join(said or "failed" for is_done, said in results if not is_done)
    places = [
        int(line) - top.count("\n") - 1
        for line in re.findall(rf"/{_SOURCE}:(\d+):\d+: error", messages)
    ]
    return {
        functions[place // 2].name for place in places if 0 <= place < 2 * len(functions)
    }, messages


def _copy_runtime(folder: Path) -> None:
    """Copies the runtime's object for linking into `folder`.

    It keeps just two global names, so that none clashes with a program's or the preloaded
    runtime's.
    """
    changes = []
    for verb in ("enter", "leave"):
        old, new = f"tausample_{verb}_call", f"tausample_{verb}_linked"
        changes += [f"--redefine-sym={old}={new}", f"--keep-global-symbol={new}"]
    copy = folder / runtime.LINKED_IN.name
    is_done, messages = run_tool("objcopy", "--strip-unneeded", *changes, runtime.LINKED_IN, copy)
    if not is_done:
        raise TausampleError(f"objcopy failed: {first_error(messages)}.", "Install GNU binutils.")


def _link_flags(functions: list[Prototype], folder: Path) -> str:
    """Returns the linker flags, as the compiler reads them from @FILE.

    Unused sections are dropped, so that a function which is declared but not defined does no harm.
    """
    words = [str(folder / _OBJECT), str(folder / runtime.LINKED_IN.name)]
    words += [
        "-Wl,--gc-sections",
        "-Wl,-u,clock_gettime",
        *(f"-Wl,--wrap={each.name}" for each in functions),
    ]
    return "".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) + "\n" for word in words)


def _compile_all_that_can_be(
    functions: list[Prototype], top: str, library: str, compiler: Compiler, folder: Path
) -> list[Prototype]:
    """Compiles the wrappers, dropping those that the compiler refuses. Returns the rest."""
    while functions:
        refused, messages = _compile(functions, top, library, compiler, folder)
        if not messages:
            return functions
        if not refused:
            problem = first_error(messages)
            raise TausampleError(f"The wrappers do not compile: {problem}.", "Check CC and flags.")
        functions = [each for each in functions if each.name not in refused]
    raise TausampleError(
        "The header declares no function that can be wrapped.",
        "It must be C, and the functions neither inline nor variadic.",
    )


def _can_be_passed_on(function: Prototype) -> bool:
    return "..." not in function.parameters and not _NEEDS_OWN_CALLER.fullmatch(function.name)


def _check_output(output: Path) -> None:
    is_free = not output.exists() or (output.is_dir() and not os.listdir(output))
    if not (is_free or (output / runtime.LINKED_IN.name).exists()):
        raise TausampleError(f"{output} exists, and holds no wrappers.", "Give -o a new directory.")


def _install(made: Path, output: Path, functions: list[Prototype]) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
        for old in output.glob(runtime.wrapper_library("*")):
            old.unlink()  # a running program may have it mapped
        for file in made.iterdir():
            shutil.copy(file, output)
        (output / LINK_FILE).write_bytes(os.fsencode(_link_flags(functions, output.resolve())))
    except OSError as error:
        cause = f"Cannot write to {output}: {error.strerror}."
        raise TausampleError(cause, "Give -o another place.") from error


def build(
    headers: Sequence[str], globs: Sequence[str], flags: Sequence[str], library: str, output: Path
) -> Result:
    """Builds wrappers for the headers' functions in `output`, which is new or holds old ones."""
    _check_output(output)
    compiler = Compiler(flags)
    with tempfile.TemporaryDirectory(prefix="tausample-") as scratch:
        chosen = _chosen(declared_in(headers, compiler, Path(scratch)), globs)
        (made := Path(scratch, "made")).mkdir()
        top = include_lines(headers) + Path(__file__).with_name("prelude.txt").read_text()
        functions = list(filter(_can_be_passed_on, chosen))
        functions = _compile_all_that_can_be(functions, top, library, compiler, made)
        _copy_runtime(made)
        _install(made, output, functions)
    timed = [each.name for each in functions]
    return Result(timed, sorted({each.name for each in chosen} - set(timed)))
