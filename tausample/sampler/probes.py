"""Turns patterns into timers and probe sites, once for each file."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tausample import runtime
from tausample.bpf import layouts, uprobes
from tausample.errors import TausampleError
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.files import Files, MappedFile
from tausample.sampler.patterns import Pattern
from tausample.sampler.probe_plan import distinct_functions, make_plan
from tausample.sampler.stacks import Stacks
from tausample.symbolize.symbols import Symbol
from tausample.tables import Array

MAX_FUNCTIONS_IN_A_FILE = 5000
# Without uprobe_multi each takes a descriptor, and a tenth of a second or so to remove.
MAX_SINGLE_SITES = 512
_MOST_REFUSALS = 4


class Ready(NamedTuple):
    offsets: Array
    cookies: Array
    timers: list[int]  # for each site


class Probes:
    def __init__(
        self,
        patterns: Sequence[Pattern],
        kernel: uprobes.Uprobes,
        stacks: Stacks,
        writer: Writer,
        show_progress: Callable[[str, float], None],
    ) -> None:
        self._patterns, self._kernel, self._stacks = patterns, kernel, stacks
        self._writer, self._show_progress = writer, show_progress
        self._seconds_spent = 0.0
        self._ready: dict[MappedFile, Ready | None] = {}
        self._timers: list[schema.Timer] = []
        self._matched: set[Pattern] = set()
        self.named_files: list[MappedFile] = []
        self.refusals: list[str] = []

    def open_named_files(self, files: Files) -> None:
        """A module given by its path is probed even before it is mapped."""
        for pattern in self._patterns:
            if not pattern.module_path:
                continue
            file = files.at_path(pattern.module_path)
            if file is None or file.binary is None:
                raise TausampleError(
                    f"--probe '{pattern.text}': {pattern.module_path} is no readable ELF file.",
                    "Give the path of an executable or library, or only a library's name.",
                )
            self.prepare(file)
            if not pattern.select(file.binary):
                raise pattern.no_match([file.binary])
            self.named_files.append(file)

    def _select(self, file: MappedFile) -> list[Symbol]:
        symbols = []
        for pattern in self._patterns:
            if pattern.covers(file.path) and file.binary and (found := pattern.select(file.binary)):
                self._matched.add(pattern)
                symbols += found
        return distinct_functions(symbols)

    def prepare(self, file: MappedFile) -> Ready | None:
        if file not in self._ready:
            started = time.monotonic()
            is_ours = file.path.endswith("/" + runtime.LIBRARY.name)
            self._ready[file] = self._plan(file) if file.kind == "file" and not is_ours else None
            self._seconds_spent += time.monotonic() - started
            if self._ready[file]:
                self._show_progress(f"preparing {len(self._timers):,} timers", self._seconds_spent)
        return self._ready[file]

    def _plan(self, file: MappedFile) -> Ready | None:
        functions = self._select(file)
        if not functions or file.binary is None:
            return None
        if len(functions) > MAX_FUNCTIONS_IN_A_FILE:
            self._refuse(file, f"{len(functions):,} functions match", MAX_FUNCTIONS_IN_A_FILE)
            return None

        def new_timer(name: str, group: str, address: int) -> int:
            frame = self._stacks.frame_in(file, address)
            self._timers.append(schema.Timer(len(self._timers) + 1, name, group, frame))
            self._writer.define(self._timers[-1])
            return len(self._timers)

        plan = make_plan(file.binary, functions, new_timer)
        self.refusals += [f"{refusal}." for refusal in plan.refusals]
        if not plan.sites:
            return None
        limit = uprobes.MAX_SITES if self._kernel.has_multi else MAX_SINGLE_SITES
        sites = np.array(list(map(dataclasses.astuple, plan.sites.values())), layouts.SITE)
        cookies = self._kernel.add_sites(sites) if len(sites) <= limit else None
        if cookies is None:
            self._refuse(file, f"its functions have {len(sites):,} entries and exits", limit)
            return None
        return Ready(np.array(list(plan.sites)), cookies, sites["timer"].tolist())

    def _refuse(self, file: MappedFile, amount: str, limit: int) -> None:
        self.refusals.append(
            f"Nothing in {file.path} is timed: {amount}, past the limit of {limit:,}. "
            "Narrow the pattern, as in --probe 'MODULE:GLOB'."
        )

    def timer_at(self, ready: Ready, cookie: int) -> str:
        return self._timers[ready.timers[cookie - int(ready.cookies[0])] - 1].name

    def warnings(self) -> list[str]:
        rest = len(self.refusals) - _MOST_REFUSALS
        more = [f"{rest:,} more matches are not timed, for reasons like these."] * (rest > 0)
        return [*self.refusals[:_MOST_REFUSALS], *more, *map(str, self.unmatched())]

    def unmatched(self) -> list[TausampleError]:
        binaries = [file.binary for file in self._ready if file.binary]
        return [each.no_match(binaries) for each in self._patterns if each not in self._matched]

    def insist_on_matches(self) -> None:
        if unmatched := self.unmatched():
            raise unmatched[0]
        if self.refusals and not any(self._ready.values()):
            raise TausampleError(self.refusals[0])
