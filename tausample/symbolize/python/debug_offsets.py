"""The table of offsets with which _PyRuntime begins from 3.13 on, `_Py_DebugOffsets`."""

import struct

from tausample.symbolize.python.layouts import Layout

_WORDS = struct.Struct("96Q")
SIZE = _WORDS.size
_VERSION, _IS_FREE_THREADED = 1, 2
# By minor version: the index of the word that has each of a layout's fields.
INDICES = {
    13: {
        "runtime_interpreters": 5,
        "interpreter_next": 8,
        "interpreter_threads": 9,
        "thread_next": 21,
        "thread_frame": 23,
        "thread_pthread": 24,
        "thread_tid": 25,
        "frame_previous": 29,
        "frame_code": 30,
        "frame_instruction": 31,
        "frame_owner": 33,
        "code_file": 35,
        "code_name": 37,
        "code_table": 38,
        "code_first_line": 39,
        "code_size": 43,
        "object_type": 45,
        "bytes_data": 66,
        "text_state": 68,
        "text_ascii_data": 70,
    },
    14: {
        "runtime_interpreters": 5,
        "interpreter_next": 8,
        "interpreter_threads": 9,
        "thread_next": 24,
        "thread_frame": 26,
        "thread_pthread": 27,
        "thread_tid": 28,
        "frame_previous": 32,
        "frame_code": 33,
        "frame_instruction": 34,
        "frame_owner": 36,
        "frame_copy_index": 38,
        "code_file": 40,
        "code_name": 42,
        "code_table": 43,
        "code_first_line": 44,
        "code_size": 48,
        "code_copies": 49,
        "object_type": 51,
        "bytes_data": 76,
        "text_state": 78,
        "text_ascii_data": 80,
    },
}
# These lie in private structures, which any release or build option may change.
_TAKEN_AS_GIVEN = ("runtime_interpreters", "interpreter_next", "interpreter_threads")


def is_free_threaded(table: bytes) -> bool:
    return bool(_WORDS.unpack(table)[_IS_FREE_THREADED])


def confirm(layout: Layout, table: bytes) -> Layout | None:
    """Returns the layout with the table's own offsets for threads; None if any other differs."""
    words = _WORDS.unpack(table)
    given = {name: words[index] for name, index in INDICES[layout.version & 0xFF].items()}
    if words[_VERSION] >> 16 != layout.version or max(given.values()) > 0xFFFF:
        return None
    layout = layout._replace(**{name: given[name] for name in _TAKEN_AS_GIVEN})
    return layout if layout._replace(**given) == layout else None
