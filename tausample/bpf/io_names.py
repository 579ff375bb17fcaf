"""The text for what programs/file_names.h has found behind a descriptor."""

import enum
import ipaddress
import socket
from typing import NamedTuple

import numpy as np


class FixedName(enum.IntEnum):
    OTHER_FILES = 1
    STDIN = 2
    STDOUT = 3
    STDERR = 4


class Kind(enum.IntEnum):
    PATH = 0
    FOLDER = 1
    PIPE = 2
    SOCKET = 3
    ANONYMOUS = 4


class Name(NamedTuple):
    text: bytes
    is_pooled: bool = False  # it stands for files that got no name of their own


NAME = np.dtype([("hash", "u8"), ("kind", "u4"), ("is_cut", "u4")])
SOCKET = np.dtype([("family", "u4"), ("type", "u4"), ("peer", "V16")])
FIXED = {int(each): Name(each.name.lower().encode()) for each in FixedName}
FIXED[FixedName.OTHER_FILES] = Name(b"other files", is_pooled=True)
_INTERNET_PROTOCOLS = {socket.SOCK_STREAM: "TCP", socket.SOCK_DGRAM: "UDP"}


def _socket(text: bytes) -> str:
    """Without ports, which differ from run to run."""
    family, kind, peer = np.frombuffer(text, SOCKET)[0].item()
    if family not in (socket.AF_INET, socket.AF_INET6):
        known = {socket.AF_UNIX: "Unix socket", socket.AF_NETLINK: "netlink socket"}
        return known.get(family, f"socket of family {family}")
    address = ipaddress.ip_address(peer[:4] if family == socket.AF_INET else peer)
    address = getattr(address, "ipv4_mapped", None) or address
    return f"{_INTERNET_PROTOCOLS.get(kind, 'IP')} socket" + f" to {address}" * bool(int(address))


def decode(record: bytes) -> tuple[int, Name]:
    number, kind, is_cut = np.frombuffer(record, NAME, 1)[0].item()
    text = record[NAME.itemsize :]
    if kind == Kind.PIPE:
        return number, Name(b"pipe")
    if kind == Kind.SOCKET:
        return number, Name(_socket(text).encode())
    if kind == Kind.ANONYMOUS:
        return number, Name(text.rstrip(b"\0").removeprefix(b"[").removesuffix(b"]") or b"unknown")
    is_folder = kind == Kind.FOLDER
    parts = [b"..." * is_cut, *reversed(text.split(b"\0")[:-1]), *[b"*"] * is_folder]
    return number, Name(b"/".join(parts), is_folder)
