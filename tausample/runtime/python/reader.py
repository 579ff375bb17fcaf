"""Reads and fills in the section that layout.h describes. The program can write anything there."""

from collections.abc import Sequence

import numpy as np

from tausample.columns.tables import Array

INSTRUCTION_BITS = 24
RECORD_WORDS, RECORD_BUCKETS, RECENT_RECORDS, CODE_RANGES = 4 << 20, 4096, 4096, 64
INTERPRETER_BYTES = 96

CODE_RANGE = np.dtype([(name, "u8") for name in ("start", "end", "is_loop")])
IS_LIBRARY_WORD, DESCRIPTION_WORD = 1, 2  # of a struct ts_code_record
_SMALLEST_RECORD = 6  # in words
SECTION = np.dtype(
    [
        *((name, "u4") for name in ("is_ready", "keeps_interpreter_frames")),
        ("range_count", "u8"),
        ("interpreter", "u1", INTERPRETER_BYTES),
        ("ranges", CODE_RANGE, CODE_RANGES),
        *((name, "u8") for name in ("words_used", "calls_without_line")),
        ("buckets", "u4", RECORD_BUCKETS),
        ("recent", "u4", RECENT_RECORDS),
        ("records", "u8", RECORD_WORDS),
    ]
)


class PythonLines:
    """One process's section: its interpreter, and the code objects that its lines refer to."""

    def __init__(self, memory: memoryview) -> None:
        self._whole = np.frombuffer(memory, SECTION, 1)

    def announce(
        self,
        interpreter: bytes,
        ranges: Sequence[tuple[int, int, bool]],
        keeps_interpreter_frames: bool,
    ) -> None:
        """Lets the runtime read Python frames. `ranges` are struct ts_code_range, in its order."""
        whole, ranges = self._whole, list(ranges[:CODE_RANGES])
        whole["interpreter"] = np.frombuffer(interpreter, np.uint8)
        whole["ranges"][0, : len(ranges)] = ranges
        whole["range_count"] = len(ranges)
        whole["keeps_interpreter_frames"] = keeps_interpreter_frames
        whole["is_ready"] = True

    @property
    def calls_without_line(self) -> int:
        return int(self._whole["calls_without_line"][0])

    def _record_of(self, line: int) -> Array:
        index = min((line >> INSTRUCTION_BITS) % RECORD_WORDS, RECORD_WORDS - _SMALLEST_RECORD)
        words: Array = self._whole["records"][0, index:]
        return words

    def is_library(self, line: int) -> bool:
        """Whether a line is the standard library's or an installed package's."""
        return bool(self._record_of(line)[IS_LIBRARY_WORD])

    def code_of(self, line: int) -> memoryview:
        """Returns the memory that begins with the description of a line's code object."""
        return self._record_of(line)[DESCRIPTION_WORD:].view(np.uint8).data


def instruction_of(line: int) -> int:
    """Returns a line's offset in its bytecode."""
    return line % (1 << INSTRUCTION_BITS)
