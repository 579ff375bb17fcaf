"""Takes the snapshot of one node: captures stacks, symbolizes them, and notes what is missing."""

import dataclasses
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tausample import runtime
from tausample.catalog import snapshot as notes
from tausample.catalog.notes import Note
from tausample.recording import names, schema
from tausample.sampler.processes.files import MappedFile
from tausample.sampler.session import attach
from tausample.sampler.snapshot import grouping, targets
from tausample.sampler.snapshot.capture import RUNNING, Capture, WatchedThread
from tausample.sampler.snapshot.model import Frame, Snapshot, Stack, Thread
from tausample.sampler.snapshot.observations import Address, Observation, PythonLine
from tausample.sampler.system import process_groups, procfs
from tausample.scopes import Scope
from tausample.symbolize.names.batch import Batch, Request

Progress = Callable[[str, float], None]


def _in_file(file: MappedFile, problem: Note) -> Note:
    return notes.IN_FILE(path=file.path, note=dataclasses.asdict(problem))


def _python_frame(located: PythonLine) -> Frame:
    return Frame(
        function=located.place.function,
        file=located.place.file,
        line=located.place.line,
        module=located.place.file,
        address=0,
        start=None,
        is_inlined=False,
        is_guessed=located.is_guessed,
        is_python=True,
    )


class _Symbols:
    """The symbols of all the addresses that were observed, and notes on the files that failed."""

    def __init__(self, threads: Sequence[WatchedThread], show_progress: Progress) -> None:
        wanted: dict[MappedFile, set[int]] = defaultdict(set)
        for observation in {
            observation for thread in threads for observation in thread.observations
        }:
            for each in observation.addresses:
                if isinstance(each, Address):
                    wanted[each.file].add(each.address)
        files = list(wanted)
        requests = [
            Request(index, file.path, file.fd, sorted(wanted[file]), file.search)
            for index, file in enumerate(files)
            if file.fd is not None and file.binary
        ]
        self._scopes = {
            file: file.perf_map.resolve(wanted[file]) for file in files if file.perf_map
        }
        self.problems = [_in_file(f, f.problem) for f in files if f.kind == "file" and f.problem]
        for result in Batch(requests).finish(show_progress):
            file = files[result.module]
            self._scopes[file] = result.scopes
            self.problems += [_in_file(file, problem) for problem in result.problems]

    def _frames(self, located: Address | PythonLine) -> Iterator[Frame]:
        if isinstance(located, PythonLine):
            yield _python_frame(located)
            return
        file, address, is_guessed = located
        scopes: list[Scope] = self._scopes.get(file, {}).get(address) or [names.NAMELESS]
        for kind, function, source, line, start in scopes:
            if kind != "loop" and not runtime.is_ours(file.path):
                yield Frame(
                    function=function,
                    file=source,
                    line=line,
                    module=file.path,
                    address=address,
                    start=start,
                    is_inlined=kind == "inlined",
                    is_guessed=is_guessed and kind == "function",
                )

    def stack_of(self, observation: Observation) -> Stack:
        frames = [frame for each in reversed(observation.addresses) for frame in self._frames(each)]
        cut = None if observation.end in schema.WHOLE_ENDS else schema.end_text(observation.end)
        return Stack(
            frames=frames,
            steady_depth=len(frames),
            observations=1,
            state=observation.state,
            cut=cut,
        )


def _on_what_is_missing(capture: Capture, unobservable: list[int]) -> Iterator[Note]:
    if unobservable:
        yield notes.ONLY_STATES(processes=list(map(process_groups.label, unobservable)))
    threads = [each for each in capture.threads.values() if each.pid not in unobservable]
    if any(each.is_unreadable for each in threads):
        scope = procfs.read("/proc/sys/kernel/yama/ptrace_scope").strip().decode()
        yield notes.MEMORY_UNREADABLE() if scope in ("", "0") else notes.PTRACE_SCOPE(scope=scope)
    if any(each.lacks_python for each in threads):
        yield notes.NO_PYTHON_FRAMES()
    yield from capture.python.notes
    if any(each.state == RUNNING and not each.observations for each in threads):
        error = capture.no_samples_because
        yield notes.NO_BACKEND(error=str(error)) if error else notes.NO_SAMPLE()


def _pids_of(target: int | process_groups.Group) -> set[int]:
    if isinstance(target, int):
        return {pid for pid, _, _ in procfs.thread_tree(attach.process_of(target))}
    return target.pids()


def take(
    target: int | process_groups.Group,
    show_progress: Progress,
    keeps_interpreter_frames: bool = False,
) -> Snapshot:
    """Returns the present stacks of a process and its descendants, or of a group, on this node."""
    host = socket.gethostname()
    ready, unobservable, _ = process_groups.classify(_pids_of(target))
    chosen = targets.choose(ready + unobservable)
    if isinstance(target, int) and not chosen:  # a launcher whose ranks are elsewhere, or gone
        chosen = [targets.describe(attach.process_of(target))]
    by_pid = {each.pid: each for each in chosen}
    started = {pid: procfs.start_time(pid) for pid in by_pid}
    capture = Capture(list(by_pid), keeps_interpreter_frames)
    capture.run()
    watched = list(capture.threads.values())
    symbols = _Symbols(watched, show_progress)
    missing = _on_what_is_missing(capture, [pid for pid in unobservable if pid in by_pid])
    snapshot = Snapshot(hosts=[host], notes=[*missing, *symbols.problems])
    for thread in watched:
        stacks = grouping.distinct_stacks(list(map(symbols.stack_of, thread.observations)))
        stacks = stacks or [
            Stack(frames=[], steady_depth=0, observations=0, state=thread.state, cut="no stack")
        ]
        process = by_pid[thread.pid]
        snapshot.threads.append(
            Thread(
                host=host,
                pid=thread.pid,
                tid=thread.tid,
                name=thread.name,
                program=process.program,
                rank=process.rank,
                step=process.step,
                job_size=process.job_size,
                stacks=stacks,
                world_key=process.world_key,
                started=started[thread.pid],
            )
        )
    snapshot.number_worlds()
    return snapshot
