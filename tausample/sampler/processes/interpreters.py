"""Finds the Python interpreter among a process's mappings.

The rest of the code for Python is imported only when a file may hold one.
"""

import functools
import os
import re
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tausample.catalog.notes import Note
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace, Mapping
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.system import procfs
from tausample.sampler.system.inspector import Inspector
from tausample.symbolize.elf.file import ElfFile
from tausample.symbolize.python.interleaving import Part

if TYPE_CHECKING:
    from tausample.symbolize.python.builds import Build
    from tausample.symbolize.python.reading import Reading

# No interpreter is smaller, and most files are. They are passed over without being read.
_SMALLEST_FILE = 2 << 20
_EXPORTS = b"PyCode_Type\0", b"pypy_main_startup\0"
# 3.9 has no section of its own, but like few other programs it imports all of these.
_IMPORTS = b"wcstol\0", b"wcsxfrm\0", b"sigaltstack\0"
_SYSTEM_LIBRARY = re.compile(r"ld-(linux|musl|\d)|lib(c|pthread)[.-]")
_GREENLET = re.compile(r"_?greenlet\..*so")


def is_greenlet(mapping: Mapping) -> bool:
    """Whether a mapping is of greenlet's extension module."""
    return bool(_GREENLET.match(os.path.basename(mapping.file.path)))


def _may_hold_python(elf: ElfFile) -> bool:
    if elf.section(".PyRuntime"):
        return True
    names = elf.named_contents(".dynstr")
    return any(name in names for name in _EXPORTS) or all(name in names for name in _IMPORTS)


def _bias(mapping: Mapping) -> int | None:
    binary = mapping.file.binary
    return binary.elf.load_bias(mapping.start, mapping.end, mapping.offset) if binary else None


@dataclass(frozen=True)
class Interpreter:
    """One process's interpreter. `runtime` and `code_type` are run-time addresses."""

    file: MappedFile
    build: "Build"
    bias: int  # what the mapping adds to the file's addresses
    runtime: int
    code_type: int
    executable: MappedFile | None
    launcher: MappedFile | None  # the executable, if it is a plain `python`

    @functools.cached_property
    def packed(self) -> bytes:
        """Its struct ts_python_interpreter."""
        return self.build.layout.packed_with(
            runtime=self.runtime, runtime_size=self.runtime_size, code_type=self.code_type
        )

    @property
    def runtime_size(self) -> int:
        return self.build.runtime.size

    @property
    def loop_ranges(self) -> list[tuple[int, int]]:
        """The starts and ends of the evaluation loop's parts, as run-time addresses."""
        ranges = self.build.own_code.loop_ranges
        return [(start + self.bias, end + self.bias) for start, end in ranges]

    @property
    def code_ranges(self) -> list[tuple[int, int]]:
        """The same for all of the interpreter's own code, in order."""
        return [(start + self.bias, end + self.bias) for start, end in self.build.own_code.ranges]

    @property
    def is_embedded(self) -> bool:
        return self.launcher is None

    def part_at(self, space: AddressSpace, address: int) -> Part:
        """Returns whose code a run-time address is."""
        if (mapping := address_space.find(space.mappings, address)) is None:
            return Part.OTHER
        if mapping.file is self.file:
            return self.build.own_code.part_at(address - self.bias)
        if mapping.file is self.launcher:
            return Part.INTERPRETER
        if is_greenlet(mapping):
            return Part.GREENLET
        is_system = _SYSTEM_LIBRARY.match(os.path.basename(mapping.file.path))
        return Part.SYSTEM if is_system else Part.OTHER

    def read_stack(self, inspector: Inspector, *, pid: int, tid: int) -> "Reading | None":
        """Reads a thread that is stopped or blocked; None if its process is closed to us."""
        from tausample.symbolize.python.reading import Result, read_stack

        read = functools.partial(inspector.read, pid, tid)
        if not read(self.runtime, 1):
            return None
        own_tid = procfs.own_tid(tid)
        if inspector.parent is None:
            direct = read_stack(self.packed, tid=tid, own_tid=own_tid)
            if direct.result != Result.UNREADABLE:  # as it is where only /proc may be read
                return direct
        return read_stack(self.packed, tid=tid, own_tid=own_tid, read=read)


class Interpreters:
    """Recognises each file once. `add_note` is told why an interpreter's frames cannot be read."""

    def __init__(self, add_note: Callable[[Note], object]) -> None:
        self._add_note = add_note
        self._builds = weakref.WeakKeyDictionary[MappedFile, "Build | Note | None"]()
        self._copies = weakref.WeakKeyDictionary[MappedFile, dict[str, int]]()

    def find(self, space: AddressSpace, executable: str) -> Interpreter | None:
        """Returns the interpreter of a process, whose executable has that path.

        The executable's own comes first, as it does for the loader: an extension module may bring
        in a libpython that never runs.
        """
        program = next((each for each in space.mappings if each.file.path == executable), None)
        for mapping in [program, *space.mappings] if program else space.mappings:
            file = mapping.file
            if file.stat is None or file.stat.st_size < _SMALLEST_FILE:
                continue
            if isinstance(build := self._build_in(file), Note):
                return None
            if build and (bias := _bias(mapping)) is not None:
                return self._interpreter(file, build, bias, program)
        return None

    def _build_in(self, file: MappedFile) -> "Build | Note | None":
        if file not in self._builds:
            self._builds[file] = None
            if file.binary and _may_hold_python(file.binary.elf):
                from tausample.symbolize.python.builds import recognise

                found = self._builds[file] = recognise(file.binary)
                if isinstance(found, Note):
                    self._add_note(found)
        return self._builds[file]

    def _interpreter(
        self, file: MappedFile, build: "Build", bias: int, program: Mapping | None
    ) -> Interpreter:
        from tausample.symbolize.python import symbols
        from tausample.symbolize.python.own_code import is_plain_python

        addresses = {
            symbols.RUNTIME: build.runtime.address + bias,
            symbols.CODE_TYPE: build.code_type + bias,
        }
        # An executable that refers to a library's variable has the only copy that is used.
        if program and program.file is not file and (moved := _bias(program)) is not None:
            if program.file not in self._copies and program.file.binary:
                self._copies[program.file] = symbols.exported(program.file.binary.elf, addresses)
            addresses |= {name: at + moved for name, at in self._copies[program.file].items()}
        return Interpreter(
            file=file,
            build=build,
            bias=bias,
            runtime=addresses[symbols.RUNTIME],
            code_type=addresses[symbols.CODE_TYPE],
            executable=program.file if program else None,
            launcher=program.file if program and is_plain_python(program.file.path) else None,
        )
