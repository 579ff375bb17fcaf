"""Takes the snapshot of one node: looks, names the addresses, and says what is missing."""

import socket
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tausample import runtime
from tausample.printable import listed
from tausample.recording import names, schema
from tausample.sampler import attach, groups, procfs
from tausample.sampler.files import MappedFile
from tausample.sampler.snapshot import likeness, subjects
from tausample.sampler.snapshot.looking import RUNNING, Address, Look, Looking, Watched
from tausample.sampler.snapshot.model import Frame, Place, Snapshot, Thread
from tausample.scopes import Scope
from tausample.symbolize.batch import Batch, Request

Progress = Callable[[str, float], None]


class _Names:
    def __init__(self, threads: Sequence[Watched], show_progress: Progress) -> None:
        wanted: dict[MappedFile, set[int]] = defaultdict(set)
        for look in {look for thread in threads for look in thread.looks}:
            for file, address, _ in look.addresses:
                wanted[file].add(address)
        files = list(wanted)
        requests = [
            Request(index, file.path, file.fd, sorted(wanted[file]), file.search)
            for index, file in enumerate(files)
            if file.fd is not None and file.binary
        ]
        self._scopes = {
            file: file.perf_map.resolve(wanted[file]) for file in files if file.perf_map
        }
        self.problems = [f"{f.path}: {f.problem}." for f in files if f.kind == "file" and f.problem]
        for result in Batch(requests).finish(show_progress):
            file = files[result.module]
            self._scopes[file] = result.scopes
            self.problems += [f"{file.path}: {problem}." for problem in result.problems]

    def _frames(self, place: Address) -> Iterator[Frame]:
        file, address, is_guessed = place
        scopes: list[Scope] = self._scopes.get(file, {}).get(address) or [names.NAMELESS]
        for kind, function, source, line, start in scopes:
            if kind != "loop" and not runtime.is_ours(file.path):
                marks = kind == "inlined", is_guessed and kind == "function"
                yield Frame(function, source, line, file.path, address, start, *marks)

    def place_of(self, look: Look) -> Place:
        frames = [frame for each in reversed(look.addresses) for frame in self._frames(each)]
        cut = None if look.end in schema.WHOLE_ENDS else schema.end_text(look.end)
        return Place(frames, len(frames), 1, look.state, cut)


def _why_unreadable() -> str:
    scope = procfs.read("/proc/sys/kernel/yama/ptrace_scope").strip().decode()
    if scope not in ("", "0"):
        return (
            f"Sleeping threads have no stacks, because kernel.yama.ptrace_scope is {scope}. Run "
            "with sudo, or have the program call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY)."
        )
    return "Sleeping threads have no stacks, because their memory is closed to you. Run with sudo."


def _on_what_is_missing(looking: Looking, closed: list[int]) -> Iterator[str]:
    if closed:
        yield (
            f"Only the states of {listed(list(map(groups.label, closed)))} are known: they are "
            "another user's, or privileged. Run tausample as their owner or with sudo."
        )
    threads = [each for each in looking.threads.values() if each.pid not in closed]
    if any(each.is_unreadable for each in threads):
        yield _why_unreadable()
    if any(each.state == RUNNING and not each.looks for each in threads):
        if looking.no_samples_because:
            yield f"Running threads have no stacks. {looking.no_samples_because}"
        else:
            yield (
                "A running thread gave no sample: it had no CPU, or stayed in the kernel, where "
                "only the bpf backend samples. Try again, with sudo if you can."
            )


def _pids_of(target: int | groups.Group) -> set[int]:
    if isinstance(target, int):
        return {pid for pid, _, _ in procfs.thread_tree(attach.process_of(target))}
    return target.pids()


def take(target: int | groups.Group, show_progress: Progress) -> Snapshot:
    host = socket.gethostname()
    ready, closed, _ = groups.sort_out(_pids_of(target))
    chosen = subjects.choose(ready + closed)
    if isinstance(target, int) and not chosen:  # a launcher whose ranks are elsewhere, or gone
        chosen = [subjects.describe(attach.process_of(target))]
    by_pid = {each.pid: each for each in chosen}
    looking = Looking(list(by_pid))
    looking.run()
    watched = list(looking.threads.values())
    named = _Names(watched, show_progress)
    notes = [*_on_what_is_missing(looking, [p for p in closed if p in by_pid]), *named.problems]
    snapshot = Snapshot([host], [], notes)
    for thread in watched:
        places = likeness.as_places(list(map(named.place_of, thread.looks)))
        places = places or [Place([], 0, 0, thread.state, "no stack")]
        subject = by_pid[thread.pid]
        snapshot.threads.append(
            Thread(
                *(host, thread.pid, thread.tid, thread.name, subject.program),
                *(subject.rank, subject.step, subject.job_size, places),
            )
        )
    return snapshot
