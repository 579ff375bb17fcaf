"""The code objects that walkers have described, which name a frame's function and line."""

import ctypes
import functools
import struct
from typing import NamedTuple

from tausample.symbolize.python.layouts import version_number
from tausample.symbolize.python.line_tables import LineTable
from tausample.symbolize.python.qualified_names import qualified
from tausample.symbolize.unwind import native

HEADER = struct.Struct("QIIIIHBBI")  # struct ts_python_description
_NAME_IS_CUT, _FILE_IS_CUT, _TABLE_IS_CUT = 1, 2, 4
_CHARACTERS = {1: "B", 2: "H", 4: "I"}
_SURROGATES, _ESCAPED_BYTES = range(0xD800, 0xE000), range(0xDC80, 0xDD00)
_LAST_CHARACTER = 0x10FFFF
_BYTES_OF_A_GENERATION = 32 << 20
_BYTES_BESIDE_A_DESCRIPTION = 512


class Place(NamedTuple):
    """A line of Python. `line` is 0 if it is not known."""

    function: str
    file: str
    line: int


def _character(number: int) -> str:
    """A surrogate cannot be encoded, so it is spelt out. In a path, it stands for a byte."""
    if number in _ESCAPED_BYTES:
        return f"\\x{number & 0xFF:02x}"
    if number in _SURROGATES or number > _LAST_CHARACTER:
        return f"\\u{number:04x}"
    return chr(number)


def _text(data: bytes, width: int, is_cut: bool) -> str:
    if width == 1:
        text = data.decode("latin-1")
    else:
        numbers = struct.unpack_from(f"{len(data) // width}{_CHARACTERS[width]}", data)
        text = "".join(map(_character, numbers))
    return text.replace("\0", "\\x00") + ("..." if is_cut else "")


class Code:
    """One code object's name, file and lines."""

    def __init__(self, description: bytes) -> None:
        _, first_line, name_size, file_size, _, version, name_width, file_width, cuts = (
            HEADER.unpack_from(description)
        )
        name_end = HEADER.size + name_size
        file_end = name_end + file_size
        self.name = _text(
            description[HEADER.size : name_end], name_width, bool(cuts & _NAME_IS_CUT)
        )
        self.file = _text(description[name_end:file_end], file_width, bool(cuts & _FILE_IS_CUT))
        if version < version_number(11):
            self.name = qualified(self.name, path=self.file, first_line=first_line)
        self.size = len(description) + _BYTES_BESIDE_A_DESCRIPTION
        self._lines = LineTable(
            description[file_end:],
            version=version,
            first_line=first_line,
            is_cut=bool(cuts & _TABLE_IS_CUT),
        )

    def place_of(self, instruction: int) -> Place:
        return Place(self.name, self.file, self._lines.line_at(instruction))


@functools.cache
def _key_function() -> "ctypes._NamedFuncPointer":
    function = native.library().ts_python_key_of
    function.restype = ctypes.c_uint64
    return function


def key_of(description: bytes) -> int:
    """Returns the key that a whole description's contents give."""
    key: int = _key_function()(description)
    return key


class Codes:
    """The code objects by key, for all processes.

    A program may compile code without end. So there are two generations, and when the young one is
    full, the old one is dropped. `epoch` then rises, and walkers describe again what they meet.
    """

    def __init__(self, generation_bytes: int = _BYTES_OF_A_GENERATION) -> None:
        self.epoch = 0
        self._young: dict[int, Code] = {}
        self._old: dict[int, Code] = {}
        self._room = self._generation_bytes = generation_bytes

    def learn(self, descriptions: bytes) -> None:
        """Takes descriptions that lie back to back. One that its key does not fit is left out."""
        start = 0
        while start + HEADER.size <= len(descriptions):
            key, _, *sizes, _, name_width, file_width, _ = HEADER.unpack_from(descriptions, start)
            end = start + HEADER.size + sum(sizes)
            if end > len(descriptions):
                return
            if self.get(key) is None and {name_width, file_width} <= _CHARACTERS.keys():
                description = bytes(descriptions[start:end])
                if key_of(description) == key:
                    self._keep(key, Code(description))
            start = end

    def get(self, key: int) -> Code | None:
        if key in self._old:
            self._keep(key, self._old.pop(key))
        return self._young.get(key)

    def _keep(self, key: int, code: Code) -> None:
        if self._room <= 0:
            self._young, self._old, self._room = {}, self._young, self._generation_bytes
            self.epoch += 1
        self._young[key] = code
        self._room -= code.size
