"""USDT markers, from the notes that <sys/sdt.h> leaves."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tausample.symbolize.elf.file import ElfFile, decode

_NOTE_TYPE = 3
_ARGUMENT = re.compile(r"(-?)([1248])(f?)@(?:\$(-?\w+)|%(\w+)|(-?\d+|-?0x\w+)?\(%(\w+)\))")


class Argument(NamedTuple):
    """Where a USDT marker's argument is found, and its type."""

    size: int
    kind: str  # numpy's letter: i, u or f
    constant: int  # the value itself, or its distance from where the register points
    register: str | None
    is_in_memory: bool


class Marker(NamedTuple):
    """A USDT marker: a probe point that the program's source has placed."""

    provider: str
    name: str
    address: int
    semaphore: int  # the address of a count that tells the program that it is probed, or 0
    first_argument: str


def parse_argument(text: str) -> Argument | None:
    """Parses an argument's description, such as `-4@8(%rbp)`.

    Returns None for a form that needs more than one register and a constant, as a global variable
    does.
    """
    if not (match := _ARGUMENT.fullmatch(text)):
        return None
    is_signed, size, is_float, constant, register, distance, base = match.groups()
    try:
        number = int(constant or distance or "0", 0)
    except ValueError:
        return None
    kind = "f" if is_float else "i" if is_signed else "u"
    return Argument(int(size), kind, number, register or base, bool(base))


def markers_in(elf: ElfFile) -> Iterator[Marker]:
    notes, anchor, at = elf.named_contents(".note.stapsdt"), elf.section(".stapsdt.base"), 0
    while at + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("III", notes, at)
        start = at + 12 + (name_size + 3) // 4 * 4
        body, at = notes[start : start + size], start + (size + 3) // 4 * 4
        texts = decode(body[24:]).split("\0")
        if kind != _NOTE_TYPE or len(texts) < 3:
            continue
        address, base, semaphore = struct.unpack_from("QQQ", body)
        # Prelinking moves the sections but leaves the notes.
        moved = anchor.address - base if anchor else 0
        semaphore += moved if semaphore else 0
        yield Marker(texts[0], texts[1], address + moved, semaphore, texts[2].partition(" ")[0])
