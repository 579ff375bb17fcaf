"""The offsets of the fields that a walk reads, for each build of CPython. It mirrors layout.h.

tests/system/conda/test_pythons.py checks them against each interpreter's headers.
"""

import struct
from typing import NamedTuple


class Layout(NamedTuple):
    """struct ts_python_layout, which describes the fields."""

    version: int = 0
    is_free_threaded: int = 0
    runtime_interpreters: int = 0
    interpreter_next: int = 0
    interpreter_threads: int = 0
    thread_next: int = 0
    thread_pthread: int = 0
    thread_tid: int = 0
    thread_frame: int = 0
    cframe_frame: int = 0
    cframe_previous: int = 0
    frame_size: int = 0
    frame_previous: int = 0
    frame_code: int = 0
    frame_instruction: int = 0
    frame_owner: int = 0
    frame_generator: int = 0
    frame_copy_index: int = 0
    frame_function: int = 0
    frame_top: int = 0
    code_size: int = 0
    code_name: int = 0
    code_file: int = 0
    code_table: int = 0
    code_first_line: int = 0
    code_bytecode: int = 0
    code_first_traceable: int = 0
    code_version: int = 0
    code_copies: int = 0
    object_type: int = 0
    object_length: int = 0
    bytes_data: int = 0
    text_state: int = 0
    text_kind_shift: int = 0
    text_ascii_data: int = 0
    text_compact_data: int = 0

    def packed_with(self, *, runtime: int, runtime_size: int, code_type: int) -> bytes:
        """Returns a struct ts_python_interpreter."""
        return INTERPRETER.pack(runtime, runtime_size, code_type, *self)


INTERPRETER = struct.Struct(f"3Q{len(Layout._fields)}H")


def version_number(minor: int) -> int:
    """Returns Python 3.`minor` as `Layout.version` has it."""
    return 3 << 8 | minor


_PYTHON_3_9 = Layout(
    version=version_number(9),
    runtime_interpreters=32,
    interpreter_next=0,
    interpreter_threads=8,
    thread_next=8,
    thread_pthread=176,
    thread_frame=24,
    frame_size=108,
    frame_previous=24,
    frame_code=32,
    frame_instruction=104,
    frame_generator=96,
    code_size=176,
    code_name=112,
    code_file=104,
    code_table=120,
    code_first_line=40,
    code_bytecode=48,
    object_type=8,
    object_length=16,
    bytes_data=32,
    text_state=32,
    text_kind_shift=2,
    text_ascii_data=48,
    text_compact_data=72,
)
_PYTHON_3_10 = _PYTHON_3_9._replace(
    version=version_number(10),
    frame_top=80,
    frame_size=100,
    frame_instruction=96,
    frame_generator=88,
)
_PYTHON_3_11 = _PYTHON_3_10._replace(
    version=version_number(11),
    runtime_interpreters=40,
    interpreter_threads=16,
    thread_pthread=152,
    thread_tid=160,
    thread_frame=56,
    cframe_frame=8,
    cframe_previous=16,
    frame_size=70,
    frame_previous=48,
    frame_instruction=56,
    frame_owner=69,
    frame_top=64,
    frame_generator=0,
    code_size=184,
    code_name=128,
    code_file=112,
    code_table=136,
    code_first_line=72,
    code_bytecode=0,
    code_first_traceable=168,
)
_PYTHON_3_12 = _PYTHON_3_11._replace(
    version=version_number(12),
    interpreter_threads=72,
    thread_pthread=136,
    thread_tid=144,
    cframe_frame=0,
    cframe_previous=8,
    frame_size=71,
    frame_previous=8,
    frame_code=0,
    frame_owner=70,
    frame_function=16,
    code_size=192,
    code_first_line=68,
    code_first_traceable=176,
    code_version=92,
    text_ascii_data=40,
    text_compact_data=56,
)
_PYTHON_3_13 = _PYTHON_3_12._replace(
    version=version_number(13),
    runtime_interpreters=632,
    interpreter_next=7264,
    interpreter_threads=7344,
    thread_pthread=152,
    thread_tid=160,
    thread_frame=72,
    cframe_previous=0,
    code_size=200,
    code_first_traceable=184,
)
_PYTHON_3_14 = _PYTHON_3_13._replace(
    version=version_number(14),
    runtime_interpreters=808,
    interpreter_next=7272,
    frame_size=75,
    frame_owner=74,
    code_size=208,
    code_first_traceable=192,
)

_FREE_THREADED_HEADER_GROWTH = 16
_AFTER_THE_HEADER = (
    *("code_size", "code_name", "code_file", "code_table", "code_first_line", "code_version"),
    *("code_first_traceable", "object_type", "object_length", "bytes_data", "text_state"),
    *("text_ascii_data", "text_compact_data"),
)


def _free_threaded(layout: Layout) -> Layout:
    """Returns a layout in which every object has the free-threaded build's larger header."""
    moved = {
        name: getattr(layout, name) + _FREE_THREADED_HEADER_GROWTH for name in _AFTER_THE_HEADER
    }
    return layout._replace(is_free_threaded=1, **moved)


_PYTHON_3_13T = _free_threaded(_PYTHON_3_13)
_PYTHON_3_14T = _free_threaded(_PYTHON_3_14)._replace(
    frame_size=79,
    frame_owner=78,
    frame_copy_index=72,
    code_size=232,
    code_copies=224,
    text_kind_shift=8,
)

# By the minor version, and whether the build is free-threaded.
LAYOUTS = {
    (layout.version & 0xFF, bool(layout.is_free_threaded)): layout
    for layout in (
        *(_PYTHON_3_9, _PYTHON_3_10, _PYTHON_3_11, _PYTHON_3_12),
        *(_PYTHON_3_13, _PYTHON_3_13T, _PYTHON_3_14, _PYTHON_3_14T),
    )
}
