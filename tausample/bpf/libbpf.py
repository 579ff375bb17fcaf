"""The part of libbpf that loads the compiled programs, through ctypes."""

import ctypes
import functools
import mmap
import os
import struct
from collections import deque
from collections.abc import Container, Iterator
from ctypes import c_bool, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tausample.columns.tables import Array
from tausample.linux.syscalls import libc

OBJECT_PATH = Path(__file__).with_name("tausample.bpf.o")

_Printer = ctypes.CFUNCTYPE(c_int, c_int, c_char_p, c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_print": (c_void_p, _Printer),
    "libbpf_num_possible_cpus": (c_int,),
    "bpf_object__open_file": (c_void_p, c_char_p, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__find_program_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__max_entries": (c_uint32, c_void_p),
    **{f"bpf_map__{what}": (c_uint32, c_void_p) for what in ("type", "key_size", "value_size")},
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, ctypes.c_size_t),
    "bpf_map_get_fd_by_id": (c_int, c_uint32),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map_update_elem": (c_int, c_int, c_char_p, c_char_p, c_uint64),
    "bpf_map_delete_elem": (c_int, c_int, c_char_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__set_expected_attach_type": (c_int, c_void_p, c_int),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_trace_opts": (c_void_p, c_void_p, c_char_p),
    "bpf_program__set_attach_target": (c_int, c_void_p, c_int, c_char_p),
    "bpf_program__name": (c_char_p, c_void_p),
    "bpf_object__next_program": (c_void_p, c_void_p, c_void_p),
    "bpf_object__next_map": (c_void_p, c_void_p, c_void_p),
    "bpf_map__name": (c_char_p, c_void_p),
    "bpf_map__reuse_fd": (c_int, c_void_p, c_int),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_iter_create": (c_int, c_int),
    "bpf_obj_get_info_by_fd": (c_int, c_int, c_void_p, c_void_p),
}
_RECURSION_MISSES_OFFSET = 208  # in struct bpf_prog_info
_HASHES, _PER_CPU_ARRAY, _RING = (1, 9), 6, 27  # of enum bpf_map_type
_HASH_ENTRY_OVERHEAD = 96

warnings: deque[str] = deque(maxlen=16)


def _keep_warning(level: int, template: bytes, arguments: int) -> int:
    """libbpf's print callback, which keeps the end of each warning for TAUSAMPLE_DEBUG."""
    if level == 0:
        text = ctypes.create_string_buffer(1 << 24)
        libc.vsnprintf(text, ctypes.c_size_t(len(text)), template, c_void_p(arguments))
        warnings.append(text.value[-8000:].decode(errors="replace"))
    return 0


_printer = _Printer(_keep_warning)


class LibraryMissingError(OSError):
    """libbpf is not installed."""


@functools.cache
def library() -> ctypes.CDLL:
    """Returns libbpf, loaded and with its functions' signatures set."""
    try:
        loaded = ctypes.CDLL("libbpf.so.1", use_errno=True)
    except OSError as error:
        raise LibraryMissingError(str(error)) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    # libbpf calls the printer for thousands of debugging lines too, and each call would wait for
    # Python's global lock. So by default there is no printer.
    loaded.libbpf_set_print(_printer if os.environ.get("TAUSAMPLE_DEBUG") else _Printer())
    return loaded


def _checked(result: int | None) -> int:
    if result is None or result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def possible_cpus() -> int:
    return _checked(library().libbpf_num_possible_cpus())


def map_exists(number: int) -> bool:
    """Returns whether the kernel still has the map with this id."""
    fd = library().bpf_map_get_fd_by_id(number)
    if fd >= 0:
        os.close(fd)
    return bool(fd >= 0)


def _information(fd: int, size: int) -> bytes:
    info = ctypes.create_string_buffer(size)
    _checked(library().bpf_obj_get_info_by_fd(fd, info, ctypes.byref(c_uint32(size))))
    return info.raw


def map_id(fd: int) -> int:
    """Returns the kernel's id of a map, which does not keep the map alive."""
    return int.from_bytes(_information(fd, 8)[4:], "little")


class Map:
    """A loaded BPF map. Its descriptor belongs to the Object."""

    def __init__(self, fd: int, entries: int) -> None:
        self.fd = fd
        self.entries = entries

    def update(self, key: bytes | None, value: bytes) -> bool:
        """Sets an element, and returns whether that worked."""
        return bool(library().bpf_map_update_elem(self.fd, key, value, 0) == 0)

    def delete(self, key: bytes) -> None:
        library().bpf_map_delete_elem(self.fd, key)

    def push(self, index: int) -> None:
        """Adds an index to a queue of free indices."""
        self.update(None, struct.pack("I", index))

    def view(self, dtype: np.dtype[Any]) -> Array:
        """Returns the whole array, which stays mapped for as long as the result lives."""
        return np.frombuffer(mmap.mmap(self.fd, self.entries * dtype.itemsize), dtype)

    def write(self, index: int, data: bytes, element_size: int) -> None:
        """Fills array elements through a temporary mapping, which keeps the collector small."""
        skipped = index * element_size % mmap.ALLOCATIONGRANULARITY
        offset = index * element_size - skipped
        with mmap.mmap(self.fd, skipped + len(data), offset=offset) as window:
            window[skipped:] = data


class Object:
    """One instance of the compiled programs and their maps: opened, then adjusted, then loaded."""

    def __init__(self) -> None:
        self._library = library()
        self._object = _checked(self._library.bpf_object__open_file(bytes(OBJECT_PATH), None))
        self._links: list[int] = []

    def _map(self, name: str) -> int:
        return _checked(self._library.bpf_object__find_map_by_name(self._object, name.encode()))

    def _program(self, name: str) -> int:
        return _checked(self._library.bpf_object__find_program_by_name(self._object, name.encode()))

    def resize(self, name: str, entries: int) -> None:
        _checked(self._library.bpf_map__set_max_entries(self._map(name), entries))

    def _all(self, kind: str) -> Iterator[tuple[int, str]]:
        """Yields the handle and name of each "program" or each "map"."""
        handle = None
        while handle := getattr(self._library, f"bpf_object__next_{kind}")(self._object, handle):
            yield handle, getattr(self._library, f"bpf_{kind}__name")(handle).decode()

    def set_constants(self, section: str, contents: bytes) -> None:
        """Sets the contents of a read-only section, which the verifier then takes as known."""
        handle = self._map(section)
        _checked(self._library.bpf_map__set_initial_value(handle, contents, len(contents)))

    def most_bytes(self, only: Container[str] | None = None) -> int:
        """Returns the memory that the maps take when they are full."""
        total = 0
        for handle, name in self._all("map"):
            if only is not None and name not in only:
                continue
            kind, key, value, entries = (
                getattr(self._library, f"bpf_map__{what}")(handle)
                for what in ("type", "key_size", "value_size", "max_entries")
            )
            each = 1 if kind == _RING else value  # a ring's entries are its bytes
            if kind in _HASHES:
                each += key + _HASH_ENTRY_OVERHEAD
            total += each * entries * (possible_cpus() if kind == _PER_CPU_ARRAY else 1)
        return total

    def load_only(self, programs: Container[str]) -> None:
        """Chooses which programs `load` loads."""
        for handle, name in self._all("program"):
            _checked(self._library.bpf_program__set_autoload(handle, name in programs))

    def share_maps_of(self, loaded: "Object", but: Container[str] = ()) -> None:
        """Uses another object's maps in place of making new ones, except for those in `but`."""
        for handle, name in self._all("map"):
            if name not in but:
                _checked(self._library.bpf_map__reuse_fd(handle, loaded.map(name).fd))

    def set_target(self, program: str, function: str) -> None:
        """Sets the kernel function that an fentry program is for."""
        handle = self._program(program)
        _checked(self._library.bpf_program__set_attach_target(handle, 0, function.encode()))

    def set_attach_type(self, program: str, attach_type: int) -> None:
        handle = self._program(program)
        _checked(self._library.bpf_program__set_expected_attach_type(handle, attach_type))

    def load(self) -> None:
        _checked(self._library.bpf_object__load(self._object))

    def map(self, name: str) -> Map:
        handle = self._map(name)
        return Map(self._library.bpf_map__fd(handle), self._library.bpf_map__max_entries(handle))

    def program_fd(self, name: str) -> int:
        return _checked(self._library.bpf_program__fd(self._program(name)))

    def attach(self, program: str, cookie: int | None = None) -> int:
        """Attaches where the program's section says. Returns the link's descriptor."""
        handle = self._program(program)
        if cookie is None:
            link = self._library.bpf_program__attach(handle)
        else:
            link = self._library.bpf_program__attach_trace_opts(
                handle, struct.pack("QQ", 16, cookie)
            )
        self._links.append(_checked(link))
        return _checked(self._library.bpf_link__fd(self._links[-1]))

    def run_iterator(self, link_fd: int) -> None:
        """Runs an attached iterator program over all its objects."""
        fd = _checked(self._library.bpf_iter_create(link_fd))
        try:
            os.read(fd, 1)  # the program prints nothing, so this runs it to the end
        finally:
            os.close(fd)

    def recursion_misses(self, program: str) -> int:
        """Returns how often the kernel skipped a program because it was running already."""
        info = _information(self.program_fd(program), _RECURSION_MISSES_OFFSET + 8)
        return int.from_bytes(info[_RECURSION_MISSES_OFFSET:], "little")

    def close(self) -> None:
        while self._links:
            self._library.bpf_link__destroy(self._links.pop())
        self._library.bpf_object__close(self._object)
        self._object = 0
