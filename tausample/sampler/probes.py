"""Keeps every process's uprobes in step with the files that it maps."""

import dataclasses
import errno
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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
from tausample.sampler.processes import Process
from tausample.sampler.stacks import Stacks
from tausample.symbolize.symbols import Symbol
from tausample.tables import Array

MAX_FUNCTIONS_IN_A_FILE = 5000
# Without uprobe_multi each takes a descriptor, and a tenth of a second or so to remove.
MAX_SINGLE_SITES = 512


class _Ready(NamedTuple):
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
        note: Callable[[str], None],
        origin: int,
    ) -> None:
        self._patterns, self._kernel, self._stacks = patterns, kernel, stacks
        self._writer, self._note, self._origin = writer, note, origin
        self._ready: dict[MappedFile, _Ready | None] = {}
        self._linked: dict[Process, set[MappedFile]] = defaultdict(set)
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
            self._prepare(file)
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

    def _prepare(self, file: MappedFile) -> _Ready | None:
        if file not in self._ready:
            is_ours = file.path.endswith("/" + runtime.LIBRARY.name)
            self._ready[file] = self._plan(file) if file.kind == "file" and not is_ours else None
        return self._ready[file]

    def _plan(self, file: MappedFile) -> _Ready | None:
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
        return _Ready(np.array(list(plan.sites)), cookies, sites["timer"].tolist())

    def _refuse(self, file: MappedFile, amount: str, limit: int) -> None:
        self.refusals.append(
            f"Nothing in {file.path} is timed: {amount}, past the limit of {limit:,}. "
            "Narrow the pattern, as in --probe 'MODULE:GLOB'."
        )

    def cover(self, process: Process, also: Iterable[MappedFile] = ()) -> None:
        """Probes what the process maps. Calls that it has made already are missed."""
        if not process.live_threads:
            return
        mapped = (mapping.file for mapping in process.space.mappings)
        for file in dict.fromkeys([*self.named_files, *also, *mapped]):
            ready = self._prepare(file)
            if ready is None or file.fd is None or file in self._linked[process]:
                continue
            self._linked[process].add(file)
            try:
                refused = self._kernel.attach(process.record.pid, file.fd, *ready[:2])
            except OSError as error:
                self._note_failure(file, error)
                continue
            for cookie in refused:
                name = self._timers[ready.timers[cookie - int(ready.cookies[0])] - 1].name
                self._note(f"The kernel cannot probe an instruction of {name}: it is not exact.")
            if not process.is_held:
                now = time.monotonic_ns() - self._origin
                process.record.probed_since += [(timer, now) for timer in sorted(set(ready.timers))]
                self._writer.define(process.record)

    def _note_failure(self, file: MappedFile, error: OSError) -> None:
        if error.errno != errno.ESRCH:  # it has exited
            cure = " Uprobes need root." if isinstance(error, PermissionError) else ""
            self._note(f"Cannot probe {file.path}: {error.strerror}.{cure}")

    def cover_waiting(self, process: Process, is_still_waiting: Callable[[], bool]) -> None:
        """For a process that has reported in, and so has run none of its code yet."""
        self.cover(process)
        if process.record.probed_since and is_still_waiting():
            process.record.probed_since = []
            self._writer.define(process.record)

    def uncover(self, process: Process) -> None:
        if self._linked.pop(process, None):
            self._kernel.detach(process.record.pid)

    def unmatched(self) -> list[TausampleError]:
        binaries = [file.binary for file in self._ready if file.binary]
        return [each.no_match(binaries) for each in self._patterns if each not in self._matched]

    def insist_on_matches(self) -> None:
        if unmatched := self.unmatched():
            raise unmatched[0]
        if self.refusals and not any(self._ready.values()):
            raise TausampleError(self.refusals[0])
