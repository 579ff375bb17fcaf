"""The names in a binary's dynamic section."""

import os

import numpy as np

from tausample.symbolize.elf.file import ElfFile

_DT_NEEDED, _DT_SONAME = 1, 14
_ENTRY = np.dtype([("tag", "u8"), ("value", "u8")])
_MOST_NAMES, _LONGEST_NAME = 1024, 4096


def _names(elf: ElfFile, tag: int) -> list[str]:
    data, strings = elf.named_contents(".dynamic"), elf.named_contents(".dynstr")
    entries = np.frombuffer(data, _ENTRY, len(data) // _ENTRY.itemsize)
    offsets = entries["value"][entries["tag"] == tag][:_MOST_NAMES].tolist()
    names = (strings[at : at + _LONGEST_NAME].partition(b"\0")[0] for at in offsets)
    return [os.fsdecode(name) for name in names if name]


def needed(elf: ElfFile) -> list[str]:
    """Returns the names of the libraries that a binary links directly."""
    return _names(elf, _DT_NEEDED)


def soname(elf: ElfFile) -> str:
    """Returns the name that a library gives itself; empty if it has none."""
    return next(iter(_names(elf, _DT_SONAME)), "")
