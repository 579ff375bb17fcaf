"""Cuts the hot pieces of machine code out of a binary, for the recording to keep."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tausample.pieces import MOST_BYTES, Piece, Run
from tausample.symbolize.binary import Binary, Function
from tausample.symbolize.elf.file import ElfError
from tausample.symbolize.elf.producers import Producers
from tausample.symbolize.machine_code.loops import Loop, LoopNests, Spans
from tausample.symbolize.names.resolver import Resolver

_LEAST_SAMPLES, _LEAST_SHARE = 3, 0.001
# A piece may have this many bytes times its share of the samples, which bounds their sum.
_BYTES_FOR_ALL = 256 << 10
_ENTRY_BYTES = 16
_MOST_COPIES, _LARGEST_COPY = 3, 2 << 10


class Heat(NamedTuple):
    """How many samples were taken at each address of one binary, and in all binaries."""

    samples: Mapping[int, int]
    total: int

    @property
    def least(self) -> float:
        """The samples that make code hot."""
        return max(_LEAST_SAMPLES, _LEAST_SHARE * self.total)


def _size(spans: Spans) -> int:
    return sum(end - start for start, end in spans)


class _Cutter:
    """Makes the pieces of one binary."""

    def __init__(self, binary: Binary, resolver: Resolver, heat: Heat) -> None:
        self._binary, self._resolver, self._heat = binary, resolver, heat
        dwarf = next((file for file in binary.files if file.section(".debug_info")), None)
        self._producers = Producers(dwarf) if dwarf else None

    def _runs(self, spans: Spans) -> tuple[Run, ...]:
        return tuple((start, self._binary.elf.bytes_at(start, end - start)) for start, end in spans)

    def _producer(self, function: Function) -> str | None:
        source = self._resolver.source_file(function)
        return self._producers.at(function.start, source) if self._producers and source else None

    def _copies(self, function: Function, nests: LoopNests, nest: list[Loop]) -> Iterator[Loop]:
        """Yields the innermost loops that lie beside the last of `nest` and have its line."""
        own = self._resolver.loop_scope(function, nest[-1])
        beside = (each[-1] for each in nests.nests if each and each[:-1] == nest[:-1])
        for other in dict.fromkeys(beside) if own.line else ():
            is_candidate = other is not nest[-1] and not other.inner
            if is_candidate and self._resolver.loop_scope(function, other) == own:
                yield other

    def pieces(self, function: Function, samples: Mapping[int, int]) -> Iterator[Piece]:
        """Yields the hot pieces of a function that has these samples."""
        nests = self._resolver.loops_in(function)
        if nests is None:
            return
        spans, by_nest = nests.spans(function.start, function.end), Counter[tuple[Loop, ...]]()
        for address, count in samples.items():
            by_nest[tuple(nests.around(address))] += count
        for nest, count in by_nest.items():
            *_, outer, loop = None, None, *nest
            room = min(_BYTES_FOR_ALL * count / self._heat.total, MOST_BYTES)
            if count < self._heat.least or _size(spans[loop]) > room:
                continue
            is_innermost = loop and not loop.inner
            copies = self._copies(function, nests, list(nest)) if is_innermost else ()
            small = [spans[each] for each in copies if _size(spans[each]) <= _LARGEST_COPY]
            yield Piece(
                runs=self._runs(spans[loop]),
                entry=self._binary.elf.bytes_at(function.start, _ENTRY_BYTES),
                is_loop=bool(loop),
                has_inner_loops=bool(loop.inner if loop else nests.starts),
                outer=spans[outer][0][0] if loop and outer in spans else None,
                copies=tuple(map(self._runs, small[:_MOST_COPIES])),
                producer=self._producer(function),
            )


def pieces(binary: Binary, resolver: Resolver, heat: Heat) -> list[Piece]:
    """Returns a binary's hot pieces."""
    by_function: dict[Function, dict[int, int]] = defaultdict(dict)
    for address, count in heat.samples.items():
        if function := binary.function_at(address):
            by_function[function][address] = count
    cutter, found = _Cutter(binary, resolver, heat), list[Piece]()
    for function, samples in by_function.items():
        if sum(samples.values()) >= heat.least:
            with contextlib.suppress(ElfError):
                found += cutter.pieces(function, samples)
    return found
