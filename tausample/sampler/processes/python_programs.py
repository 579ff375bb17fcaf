"""Describes the executables that run Python, so that BPF knows their processes from the exec on."""

import contextlib
import mmap
import os
import re
import shutil
from collections.abc import Iterator, Sequence

from tausample.backend.python_maps import PythonProgram
from tausample.sampler.processes.address_space import AddressSpace, Mapping
from tausample.sampler.processes.files import Files, MappedFile
from tausample.sampler.processes.interpreters import Interpreter, Interpreters
from tausample.sampler.system import loader
from tausample.sampler.system.user import as_calling_user
from tausample.symbolize.elf import dynamic
from tausample.symbolize.elf.file import ElfError, ElfFile
from tausample.symbolize.python import symbols
from tausample.symbolize.python.own_code import is_plain_python

_MAIN = "Py_BytesMain"  # all that a `python` with a shared libpython calls
_MOST_WORDS, _MOST_PROGRAMS, _LONGEST_FIRST_LINE = 256, 4, 256
_END_OF_ADDRESSES = 1 << 47


def _code_of(elf: ElfFile) -> tuple[int, int]:
    """Returns where a file's code starts and ends. The start is the kernel's `start_code`."""
    code = [segment for segment in elf.loads if segment.is_code]
    start = min((each.address for each in code), default=0)
    return start, max((each.address + each.size for each in code), default=0)


def describe(interpreter: Interpreter) -> PythonProgram | None:
    """Returns None unless the executable tells where the interpreter is in any of its processes."""
    build, executable = interpreter.build, interpreter.executable
    if not (executable and executable.stat and executable.binary):
        return None
    # An executable may have its own copies of the library's variables.
    own = build.runtime.address + interpreter.bias, build.code_type + interpreter.bias
    if (interpreter.runtime, interpreter.code_type) != own:
        return None
    code_start, code_end = _code_of(build.binary.elf)
    origin, slot = code_start, 0
    if executable is not interpreter.file:
        origin = symbols.exported(build.binary.elf, [_MAIN]).get(_MAIN, 0)
        slot = symbols.slot_of(executable.binary.elf, _MAIN) - _code_of(executable.binary.elf)[0]
        if not origin or slot <= 0:
            return None
    if max(code_end, origin, slot) >= _END_OF_ADDRESSES:
        return None
    return PythonProgram(
        inode=executable.stat.st_ino,
        size=executable.stat.st_size,
        interpreter=build.layout.packed_with(
            runtime=build.runtime.address,
            runtime_size=build.runtime.size,
            code_type=build.code_type,
        ),
        code_start=code_start,
        code_end=code_end,
        origin=origin,
        slot=slot,
    )


def _words_of(command: Sequence[str]) -> Iterator[str]:
    """Yields a command's words, those in the script of `sh -c`, and those after a script's `#!`."""
    parts = re.split(r"[\s;&|()]+", " ".join(command))
    for word in dict.fromkeys([*command[:_MOST_WORDS], *parts[:_MOST_WORDS]]):
        yield word
        if word.endswith(".py") and (path := _executable(word)) and os.path.isfile(path):
            with contextlib.suppress(OSError), open(path, "rb") as script:
                if (line := script.readline(_LONGEST_FIRST_LINE)).startswith(b"#!"):
                    yield from map(os.fsdecode, line[2:].replace(b"\0", b" ").split())


def _executable(word: str) -> str | None:
    """Launchers look in the working directory too."""
    return shutil.which(word, path=os.pathsep.join([*os.get_exec_path(), os.curdir]))


def _as_mapped(file: MappedFile, bias: int) -> Iterator[Mapping]:
    for segment in file.binary.elf.loads if file.binary else ():
        if segment.is_code:
            start, spare = bias + segment.address, segment.address % mmap.PAGESIZE
            yield Mapping(start - spare, start + segment.size, segment.offset - spare, file)


def _interpreter_in(executable: MappedFile, files: Files) -> Interpreter | None:
    """Finds the interpreter among the mappings that a process of an executable would have."""
    if not executable.binary:
        return None
    mappings = list(_as_mapped(executable, 0))
    if any(map(is_plain_python, dynamic.needed(executable.binary.elf))):
        paths = filter(is_plain_python, loader.libraries_of(executable.path))
        for library in filter(None, map(files.at_path, paths)):
            mappings += _as_mapped(library, _END_OF_ADDRESSES // 2)
    # A note on one that cannot be read is due only if it runs.
    return Interpreters(lambda _: None).find(AddressSpace(mappings), executable.path)


def named_in(command: Sequence[str]) -> list[PythonProgram]:
    """Returns the Pythons that a command may run, as far as its words show."""
    with as_calling_user():
        paths = [_executable(word) for word in _words_of(command) if is_plain_python(word)]
    found = []
    with contextlib.closing(Files()) as files:
        for path in list(dict.fromkeys(filter(None, paths)))[:_MOST_PROGRAMS]:
            with contextlib.suppress(ElfError):
                if (file := files.at_path(path)) and (interpreter := _interpreter_in(file, files)):
                    found.append(describe(interpreter))
    return list(filter(None, found))
