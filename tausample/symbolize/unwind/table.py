"""Builds a binary's unwind table (rule.h) from .eh_frame and .debug_frame."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tausample.catalog import binaries
from tausample.columns.tables import Array
from tausample.symbolize.elf.file import PT_GNU_EH_FRAME, ElfError, ElfFile
from tausample.symbolize.unwind import native
from tausample.symbolize.unwind.native import RuleKind, Saved

_PAGE = 4096
_LARGEST_SPAN = (1 << 32) - 1
# The start-up code of ld.so and musl has no unwind data; it is about this long.
_ENTRY_POINT_BYTES = 64
_PC_RELATIVE_32 = 0x1B
_ROOT_RULE = 1  # its index in a binary's table


@dataclass(frozen=True)
class UnwindTable:
    """One binary's unwind rules by address, as BPF and the deferred walk both read them."""

    base: int  # the file's address of row address 0
    rows: Array  # of native.ROW; the first is at 0
    rules: Array  # of native.RULE
    entry_starts: Array  # the extents of the unwind entries, sorted
    entry_ends: Array

    def entry_at(self, address: int) -> tuple[int, int] | None:
        """Returns the start and end of the unwind entry that covers an address, if one does."""
        index = int(self.entry_starts.searchsorted(address, "right")) - 1
        if index < 0 or address >= self.entry_ends[index]:
            return None
        return int(self.entry_starts[index]), int(self.entry_ends[index])

    def rule_at(self, address: int) -> Any:
        offset = min(max(address - self.base, 0), _LARGEST_SPAN)
        return self.rules[self.rows["rule"][self._row_index(offset)]]

    def with_root(self, start: int, end: int) -> "UnwindTable":
        """Returns a table in which stacks end at a range of code, whatever its unwind data says."""
        first, last = start - self.base, end - self.base
        if not 0 <= first < last <= _LARGEST_SPAN:
            return self
        rows, addresses = self.rows, self.rows["address"]
        bounds = [(first, _ROOT_RULE), (last, rows["rule"][self._row_index(last)])]
        parts = [rows[addresses < first], np.array(bounds, native.ROW), rows[addresses > last]]
        return replace(self, rows=np.concatenate(parts))

    def _row_index(self, offset: int) -> int:
        low, high = 0, len(self.rows)
        while high - low > 1:  # searchsorted would copy the strided column each time
            middle = (low + high) // 2
            low, high = (middle, high) if self.rows["address"][middle] <= offset else (low, middle)
        return low

    def has_frame_at(self, address: int) -> bool:
        """Whether the table says that more than the return address is on the stack."""
        rule = self.rule_at(address)
        bare = (RuleKind.OFFSET, native.STACK_POINTER, 8)
        found = (rule["kind"], rule["cfa_register"], rule["cfa_offset"])
        return bool(rule["kind"] not in (RuleKind.NONE, RuleKind.PLT) and found != bare)


@dataclass
class _Parsed:
    rows: Array
    entries: Array
    rules: Array


def _copy(address: int | None, count: int, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(ctypes.string_at(address or 0, count * dtype.itemsize), dtype)


def _parse(elf: ElfFile, section: native.CfiSection) -> _Parsed:
    library, cfi = native.library(), native.Cfi()
    try:
        if library.ts_parse_cfi(ctypes.byref(section), ctypes.byref(cfi)):
            raise MemoryError
        if cfi.damaged and not section.ends_at_terminator:
            elf.problems.append(binaries.UNWIND_ENTRIES_DAMAGED(count=cfi.damaged))
        return _Parsed(
            _copy(cfi.rows, cfi.row_count, native.CFI_ROW),
            _copy(cfi.entries, cfi.entry_count, native.CFI_ENTRY),
            _copy(cfi.rules, cfi.rule_count, native.RULE),
        )
    finally:
        library.ts_free_cfi(ctypes.byref(cfi))


def _eh_frame_by_segment(elf: ElfFile) -> tuple[bytes, int]:
    """Returns .eh_frame and its address through .eh_frame_hdr, for a file with no section table."""
    for segment in elf.segments:
        if segment.type != PT_GNU_EH_FRAME:
            continue
        try:
            header = elf.read(segment.offset, 8)
            if header[1] == _PC_RELATIVE_32:
                address = segment.address + 4 + int.from_bytes(header[4:], "little", signed=True)
                return elf.bytes_at(address), address
        except ElfError:
            elf.problems.append(binaries.UNWIND_DATA_DAMAGED())
    return b"", 0


def _parse_all(files: Sequence[ElfFile], start: int, end: int) -> Iterator[_Parsed]:
    elf = files[0]
    section = elf.section(".eh_frame")
    data, address = (
        (elf.named_contents(section.name), section.address)
        if section
        else _eh_frame_by_segment(elf)
    )
    eh_frame = native.CfiSection(
        data=data,
        size=len(data),
        address=address,
        code_start=start,
        code_end=end,
        ends_at_terminator=not section,
    )
    yield _parse(elf, eh_frame)
    for file in files:
        if data := file.named_contents(".debug_frame"):
            debug_frame = native.CfiSection(
                data=data, size=len(data), code_start=start, code_end=end, is_debug_frame=True
            )
            yield _parse(file, debug_frame)


def _covered(addresses: Array, entries: Array) -> Array:
    """Returns whether each address lies in one of `entries`, which are sorted and disjoint."""
    ends = np.append(0, entries["end"])
    covered: Array = addresses < ends[entries["start"].searchsorted(addresses, "right")]
    return covered


def _free_of_overlap(new: Array, kept: Array) -> Array:
    """Marks the entries of `new` that overlap none of `kept` and no earlier one of their own."""
    order = np.argsort(new["start"], kind="stable")
    starts, ends = new["start"][order], new["end"][order]
    is_free = starts >= np.maximum.accumulate(np.append(0, ends))[:-1]
    is_free &= kept["end"].searchsorted(starts, "right") == kept["start"].searchsorted(ends)
    marks = np.zeros(len(new), bool)
    marks[order] = is_free
    return marks


def build_table(files: Sequence[ElfFile], function_starts: Array) -> UnwindTable:
    """Builds the table of `files`, a binary and its debug file.

    Damage leaves gaps, not an error.
    """
    code = [segment for segment in files[0].loads if segment.is_code and segment.address < 1 << 62]
    base = min((segment.address for segment in code), default=0) // _PAGE * _PAGE
    end = min(max((s.address + s.size for s in code), default=0), base + _LARGEST_SPAN)

    rules = np.zeros(2, native.RULE)
    rules["kind"][_ROOT_RULE] = RuleKind.ROOT
    entries, described = np.zeros(0, native.CFI_ENTRY), []
    for parsed in _parse_all(files, base, end):
        is_kept = _free_of_overlap(parsed.entries, entries)
        rows = parsed.rows if is_kept.all() else parsed.rows[is_kept[parsed.rows["entry"]]]
        described.append((rows["address"], np.where(rows["rule"], rows["rule"] + len(rules), 0)))
        rules = np.concatenate([rules, parsed.rules])
        entries = np.concatenate([entries, parsed.entries[is_kept]])
        entries = entries[np.argsort(entries["start"], kind="stable")]

    # A row at each function in a gap tells the heuristic rules where a call of it must lead.
    bare = function_starts[(function_starts >= base) & (function_starts < end)]
    gaps = np.concatenate([[base], entries["end"], bare[~_covered(bare, entries)]])
    parts = [(gaps, np.zeros(len(gaps), np.uint32)), *described]
    start_up = files[0].entry
    if base < start_up < end - _ENTRY_POINT_BYTES and not _covered(np.array(start_up), entries):
        bounds = np.array([start_up, start_up + _ENTRY_POINT_BYTES])
        parts.insert(1, (bounds[~_covered(bounds, entries)], np.array([_ROOT_RULE, 0], np.uint32)))
    return UnwindTable(
        base, _merge(parts, base), rules, entries["start"].copy(), entries["end"].copy()
    )


def _merge(parts: list[tuple[Array, Array]], base: int) -> Array:
    """Merges parts of (addresses, rules) into sorted rows. At one address the later part wins."""
    addresses = np.concatenate([addresses for addresses, _ in parts]) - base
    rules = np.concatenate([rules[: len(addresses)] for addresses, rules in parts])
    order = np.argsort(addresses, kind="stable")
    order = order[np.append(np.diff(addresses[order]) != 0, True)]
    rules = rules[order]
    changes = np.append(True, (rules[1:] != rules[:-1]) | (rules[1:] == 0))
    rows = np.zeros(int(changes.sum()), native.ROW)
    rows["address"], rows["rule"] = addresses[order[changes]], rules[changes]
    return rows


def frame_pointer_table() -> UnwindTable:
    """Returns a table that follows frame pointers, which JIT compilers give generated code."""
    rules = np.zeros(2, native.RULE)
    rule = rules[1]
    rule["kind"], rule["guessed"] = RuleKind.OFFSET, 1
    rule["cfa_register"], rule["cfa_offset"] = native.FRAME_POINTER, 16
    rule["how"] = Saved.UNDEFINED
    rule["how"][native.COLUMNS.index("rsp")] = Saved.SAME
    for column, offset in (("rbp", -16), ("ra", -8)):
        index = native.COLUMNS.index(column)
        rule["how"][index], rule["offset"][index] = Saved.AT_CFA, offset
    nothing = np.zeros(0, np.int64)
    return UnwindTable(0, np.array([(0, 1)], native.ROW), rules, nothing, nothing)
