"""Heuristic rules for code without unwind data: derived in deferred unwinding, and then kept."""

from collections import Counter

from tausample.backend.unwind_maps import UnwindTables
from tausample.sampler.processes.files import MappedFile
from tausample.symbolize.machine_code.x86_64_epilogues import Epilogues

_LARGEST_FUNCTION = 256 << 10
_MOST_EXCEPTIONS = 128
_LONGEST_AVERAGE_INSTRUCTION = 10


class HeuristicRules:
    """Derives unwind rules from functions' epilogues. Addresses are the files' own."""

    def __init__(self, maps: UnwindTables | None) -> None:
        self._maps = maps
        self._epilogues: dict[MappedFile, Epilogues] = {}
        self._taught: set[tuple[MappedFile, int]] = set()

    def derive(self, file: MappedFile, pc: int) -> bytes | None:
        """Returns a rule for the frame at `pc`; None if the code there is not understood."""
        if file.binary is None:
            return None
        if file not in self._epilogues:
            self._epilogues[file] = Epilogues(file.binary)
        frame = self._epilogues[file].frame_at(pc)
        return frame.as_rule() if frame else None

    def teach(self, file: MappedFile, address: int, rule: bytes) -> None:
        """Gives the quick walker a rule that has proved right, and the rest of the function's."""
        table, loaded, maps = file.table, file.loaded_table, self._maps
        if not (maps and table and loaded and file.binary and address >= table.base):
            return
        maps.hint(loaded, address - table.base, False, rule)
        function = file.binary.function_at(address)
        if not function or (file, function.start) in self._taught or file not in self._epilogues:
            return
        self._taught.add((file, function.start))
        if function.end - function.start > _LARGEST_FUNCTION or table.entry_at(function.start):
            return
        frames = self._epilogues[file].frames_in(function.start, function.end)
        # The usual rule will stand for the whole function, so most of it must be understood.
        if len(frames) * _LONGEST_AVERAGE_INSTRUCTION < function.end - function.start:
            return
        ((usual, _),) = Counter(frames.values()).most_common(1)
        exceptions = {at: frame for at, frame in frames.items() if frame != usual}
        if len(exceptions) <= _MOST_EXCEPTIONS:
            for at, frame in exceptions.items():
                maps.hint(loaded, at - table.base, False, frame.as_rule())
            maps.hint(loaded, function.start - table.base, True, usual.as_rule())
