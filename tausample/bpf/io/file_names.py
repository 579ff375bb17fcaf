"""Turns the records of programs/io/file_names.h into the names of files, pipes and sockets."""

import enum
from typing import NamedTuple

import numpy as np

from tausample.text import socket_names


class FixedName(enum.IntEnum):
    """The numbers of the names that BPF never sends."""

    OTHER_FILES = 1
    STDIN = 2
    STDOUT = 3
    STDERR = 4


class Kind(enum.IntEnum):
    """What a name's record describes."""

    PATH = 0
    FOLDER = 1
    PIPE = 2
    SOCKET = 3
    ANONYMOUS = 4


class Name(NamedTuple):
    """What a file is called in events."""

    text: bytes
    is_pooled: bool = False  # it stands for files that got no name of their own


NAME = np.dtype([("hash", "u8"), ("kind", "u4"), ("is_cut", "u4")])
FIXED = {int(each): Name(each.name.lower().encode()) for each in FixedName}
FIXED[FixedName.OTHER_FILES] = Name(b"other files", is_pooled=True)


def decode(record: bytes) -> tuple[int, Name]:
    """Returns the number and the name in a record."""
    number, kind, is_cut = np.frombuffer(record, NAME, 1)[0].item()
    text = record[NAME.itemsize :]
    if kind == Kind.PIPE:
        return number, Name(b"pipe")
    if kind == Kind.SOCKET:
        return number, Name(socket_names.from_facts(text).encode())
    if kind == Kind.ANONYMOUS:
        return number, Name(text.rstrip(b"\0").removeprefix(b"[").removesuffix(b"]") or b"unknown")
    is_folder = kind == Kind.FOLDER
    parts = [b"..." if is_cut else b"", *reversed(text.split(b"\0")[:-1])]
    if is_folder:
        parts.append(b"*")
    return number, Name(b"/".join(parts), is_folder)
