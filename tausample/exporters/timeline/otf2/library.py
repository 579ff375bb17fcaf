"""Writes an OTF2 archive through the C library that the otf2 package holds."""

import contextlib
import ctypes
import errno
import os
from collections.abc import Iterator
from ctypes import c_int, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import _otf2

from tausample import __version__
from tausample.text.printable import encodable

NAME, CREATOR = "traces", "tausample"
_CHUNK_BYTES = 1 << 20
_ERROR_HANDLER = ctypes.CFUNCTYPE(
    c_int, c_void_p, c_void_p, c_uint64, c_void_p, c_int, c_void_p, c_void_p
)


def _record(name: str, *fields: Any) -> Any:
    """Returns the C function that writes an event, given a writer, None, a time and fields.

    The package's own wrappers take several times as long.
    """
    prototype = ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p, c_uint64, *fields)
    return prototype((f"OTF2_EvtWriter_{name}", _otf2.Config.conf.lib))


enter = _record("CallingContextEnter", c_uint32, c_uint32)
leave = _record("CallingContextLeave", c_uint32)
sample = _record("CallingContextSample", c_uint32, c_uint32, c_uint32)
send, receive = (_record(name, *[c_uint32] * 3, c_uint64) for name in ("MpiSend", "MpiRecv"))
put, get = (_record(name, c_uint32, c_uint32, c_uint64, c_uint64) for name in ("RmaPut", "RmaGet"))
complete = _record("RmaOpCompleteBlocking", c_uint32, c_uint64)
_metric = _record("Metric", c_uint32, c_uint8, c_void_p, c_void_p)


def metric(writer: int, time: int, number: int, value: float) -> None:
    kind, held = ctypes.byref(_otf2.TYPE_DOUBLE), ctypes.byref(ctypes.c_double(value))
    _metric(writer, None, time, number, 1, kind, held)


class Archive:
    """An archive that is being written."""

    def __init__(self, handle: Any, failures: list[int]) -> None:
        self.handle, self._failures = handle, failures
        self.event_counts: dict[int, int] = {}  # by location

    def check(self) -> None:
        """Raises the first error that the library has reported, if any."""
        if self._failures:
            raise _otf2.Error(_otf2.ErrorCode(self._failures[0]))

    @contextlib.contextmanager
    def events_of(self, location: int) -> Iterator[int]:
        """Opens a location's event writer, and gives its address."""
        writer = _otf2.Archive_GetEvtWriter(self.handle, location)
        yield ctypes.addressof(writer.contents)
        self.event_counts[location] = _otf2.EvtWriter_GetNumberOfEvents(writer)
        _otf2.Archive_CloseEvtWriter(self.handle, writer)
        # Readers complain of a location without a file of definitions.
        _otf2.Archive_CloseDefWriter(self.handle, _otf2.Archive_GetDefWriter(self.handle, location))
        self.check()


@contextlib.contextmanager
def _failures() -> Iterator[list[int]]:
    """Collects the library's error codes, and turns the first into an OSError.

    By itself the library prints each error, and returns success after some of them.
    """
    codes: list[int] = []

    def note(*arguments: Any) -> int:
        code: int = arguments[4]
        if code > 0:
            codes.append(code)
        return code

    register = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p)(
        ("OTF2_Error_RegisterCallback", _otf2.Config.conf.lib)
    )
    handler = _ERROR_HANDLER(note)
    earlier = register(handler, None)
    try:
        yield codes
    except _otf2.Error as error:
        first = _otf2.Error(_otf2.ErrorCode(codes[0])) if codes else error
        number = getattr(errno, first.name, None)
        raise OSError(number, os.strerror(number) if number else first.description) from error
    finally:
        register(earlier, None)


@contextlib.contextmanager
def _as_text(folder: Path) -> Iterator[str]:
    """Gives a path to the folder that is UTF-8, as the package takes no other."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        is_text = encodable(str(folder)) == str(folder)
        yield str(folder) if is_text else f"/proc/self/fd/{descriptor}/."
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def new_archive(folder: Path, ranks: int) -> Iterator[Archive]:
    # A definition has to fit in a chunk, and that of a group lists every rank.
    chunks = _CHUNK_BYTES, min(max(_CHUNK_BYTES, 10 * ranks), 16 * _CHUNK_BYTES)
    flushing = _otf2.FlushCallbacks(pre_flush=lambda *_: _otf2.FLUSH, post_flush=None)
    with _failures() as failures, _as_text(folder) as path:
        storage = _otf2.SUBSTRATE_POSIX, _otf2.COMPRESSION_NONE
        handle = _otf2.Archive_Open(path, NAME, _otf2.FILEMODE_WRITE, *chunks, *storage)
        _otf2.Archive_SetFlushCallbacks(handle, flushing, None)
        _otf2.Archive_SetSerialCollectiveCallbacks(handle)
        _otf2.Archive_SetCreator(handle, f"{CREATOR} {__version__}")
        _otf2.Archive_OpenDefFiles(handle)
        _otf2.Archive_OpenEvtFiles(handle)
        yield (archive := Archive(handle, failures))
        _otf2.Archive_CloseEvtFiles(handle)
        _otf2.Archive_CloseDefFiles(handle)
        _otf2.Archive_Close(handle)
        archive.check()
