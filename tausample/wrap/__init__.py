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
from tausample.wrap.compiler import Compiler, first_error
from tausample.wrap.prototypes import Prototype, declared_in, include_lines

LINK_FILE = "link"
_SOURCE, _OBJECT = "timers.c", "timers.o"
# A wrapper's frame would be in the way of these.
_NEEDS_OWN_CALLER = re.compile(
    r"_*(sig)?(set|long)jmp|vfork|(get|set|swap)context|dl(m?open|v?sym|addr)"
)


class Result(NamedTuple):
    timed: list[str]
    left_out: list[str]


def _chosen(declared: list[Prototype], globs: Sequence[str]) -> list[Prototype]:
    """Without the profiling interface, which leads to the same functions."""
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


def _compile(
    functions: list[Prototype], top: str, library: str, compiler: Compiler, folder: Path
) -> tuple[set[str], str]:
    """Returns the functions that the compiler refuses, and its messages if it failed."""
    source = folder / _SOURCE
    source.write_bytes(os.fsencode(top + "".join(_wrapper(each, library) for each in functions)))
    common = ("-O1", "-fPIC", "-fexceptions", "-ftrack-macro-expansion=0", source)
    commands = (
        ("-shared", "-o", folder / runtime.wrapper_library(library), "-ldl"),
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


def _link_flags(functions: list[Prototype], folder: Path) -> str:
    """As the compiler reads them from @FILE. Sections are collected, so that a function which is
    declared but not defined does no harm."""
    words = [str(folder / _OBJECT), str(folder / runtime.LINKED_IN.name)]
    words += [
        "-Wl,--gc-sections",
        "-Wl,-u,clock_gettime",
        *(f"-Wl,--wrap={each.name}" for each in functions),
    ]
    return "".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) + "\n" for word in words)


def build(
    headers: Sequence[str], globs: Sequence[str], flags: Sequence[str], library: str, output: Path
) -> Result:
    """`output` must not exist, or be from an earlier call."""
    if output.exists() and not (
        output.is_dir() and ((output / LINK_FILE).exists() or not os.listdir(output))
    ):
        raise TausampleError(f"{output} exists, and holds no wrappers.", "Give -o a new directory.")
    compiler = Compiler(flags)
    with tempfile.TemporaryDirectory(prefix="tausample-") as name:
        scratch = Path(name)
        chosen = _chosen(declared_in(headers, compiler, scratch), globs)
        functions = [
            e
            for e in chosen
            if "..." not in e.parameters and not _NEEDS_OWN_CALLER.fullmatch(e.name)
        ]
        top = include_lines(headers) + Path(__file__).with_name("prelude.txt").read_text()
        while functions:
            refused, messages = _compile(functions, top, library, compiler, scratch)
            if not messages:
                break
            if not refused:
                raise TausampleError(
                    f"The wrappers do not compile: {first_error(messages)}.",
                    "Check CC and the flags.",
                )
            functions = [each for each in functions if each.name not in refused]
        if not functions:
            raise TausampleError(
                "The header declares no function that can be wrapped.",
                "It must be C, and the functions neither inline nor variadic.",
            )
        try:
            output.mkdir(parents=True, exist_ok=True)
            for file in (
                *(scratch / n for n in (_SOURCE, _OBJECT, runtime.wrapper_library(library))),
                runtime.LINKED_IN,
            ):
                (output / file.name).unlink(missing_ok=True)  # a running program may have it mapped
                shutil.copy(file, output)
            (output / LINK_FILE).write_bytes(os.fsencode(_link_flags(functions, output.resolve())))
        except OSError as error:
            raise TausampleError(
                f"Cannot write to {output}: {error.strerror}.", "Give -o another place."
            ) from error
    timed = [each.name for each in functions]
    return Result(timed, sorted({each.name for each in chosen} - set(timed)))
