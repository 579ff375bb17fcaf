"""The processes that signals ended: which was the cause, and where each of them was."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tausample.catalog import caveats
from tausample.catalog.groups import Group
from tausample.catalog.notes import Note
from tausample.loaders.recording import numbering
from tausample.loaders.recording.nodes import Nodes
from tausample.profile.tree import ROOT, Site, Tree
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.text import python_paths
from tausample.text.cpp_names import in_brief
from tausample.text.printable import listed
from tausample.text.ranges import as_ranges

_LANGUAGE_RUNTIME = re.compile(r"lib(c|m|pthread|gcc_s|stdc\+\+|c\+\+\w*|gfortran)[.-].*")
_MOST_NOTES = 3


class KilledProcess(NamedTuple):
    """A process that a signal ended, with its rank and its symbolized stack."""

    file: int  # its index
    record: schema.FatalSignal
    time: float  # in seconds from the first collector's start
    process: schema.Process
    rank: int | None  # None in a launcher, and in a job without ranks
    is_main: bool  # a rank's own process, or the command
    thread: str | None  # None for the main one
    sender: str | None
    is_crash: bool
    is_stopped_worker: bool  # see _is_stopped_worker
    timers: list[str]  # outermost first
    stack: list[Site]  # innermost first

    @property
    def program(self) -> str:
        return os.path.basename(self.process.executable) or "unknown"

    @property
    def python_line(self) -> Site | None:
        """The user's innermost line of Python, or if there is none a library's."""
        lines = [s for s in self.stack if s.group == Group.PYTHON]
        users = [s for s in lines if python_paths.is_users(s.module or "")]
        return next(iter(users or lines), None)

    @property
    def own_frame(self) -> Site | None:
        """The innermost frame that is likely to be the user's own."""
        own = [s for s in self.stack if not _LANGUAGE_RUNTIME.fullmatch(_module(s))]
        if line := self.python_line:
            inner = own[: own.index(line)] if line in own else []
            return next(filter(_is_line_of_extension, inner), line)
        with_lines = [s for s in own if s.line and not (s.file or "").startswith("/usr/include/")]
        in_program = [s for s in own if s.module == self.process.executable and not self.is_crash]
        return next(iter(with_lines or in_program or own or self.stack), None)

    @property
    def is_routine(self) -> bool:
        """Whether it is part of a normal end: a stopped worker, or `yes` in `yes | head`."""
        return self.is_stopped_worker or (self.record.signal == "SIGPIPE" and not self.is_main)

    @property
    def cut(self) -> str | None:
        """Why the stack does not reach its root."""
        end = self.record.end
        return None if end in schema.WHOLE_ENDS else schema.end_text(end)


def _module(site: Site) -> str:
    return os.path.basename(site.module or "")


def _is_line_of_extension(site: Site) -> bool:
    """Whether a frame is a native line that is neither Python's own nor an installed package's."""
    module = site.module or ""
    if site.group == Group.PYTHON or not site.line or (site.file or "").startswith("/usr/include/"):
        return False
    return not (python_paths.is_library(module) or python_paths.is_interpreter(module))


def _timers(nodes: Nodes, context: int) -> list[str]:
    tree, node, names = nodes.tree, nodes.timer(context), list[str]()
    while node != ROOT:
        names.append(tree.sites[node].function or "[unnamed]")
        node = tree.parents[node]
    return names[::-1]


def _sender(file: CollectorFile, record: schema.FatalSignal) -> str | None:
    if record.sender in (None, file.processes[record.id].pid):
        return "itself" if record.sender else None
    names = [each.executable for each in file.processes.values() if each.pid == record.sender]
    return os.path.basename(names[-1]) if names else f"process {record.sender}"


def _passes_on(file: CollectorFile, record: schema.FatalSignal) -> bool:
    """A wrapper such as `timeout` raises the signal that its child died of."""
    return record.sender == file.processes[record.id].pid and any(
        each.signal == record.signal and file.processes[each.id].parent == record.id
        for each in file.fatal_signals.values()
        if each.id in file.processes
    )


def _is_of_perf(file: CollectorFile) -> bool:
    return bool(file.header and file.header.backend == "perf")


def _is_stopped_worker(file: CollectorFile, record: schema.FatalSignal) -> bool:
    """Whether a program ended a worker process of its own, as Python's multiprocessing does.

    That is a SIGTERM from an ancestor which runs the same executable, and which no signal ended.
    The perf backend knows no sender, so there the parent is taken for it.
    """
    if record.signal != "SIGTERM":
        return False
    worker = process = file.processes[record.id]
    while process.parent in file.processes and process.parent < process.id:
        process = file.processes[process.parent]
        if process.pid == record.sender or _is_of_perf(file):
            return process.executable == worker.executable and process.id not in file.fatal_signals
    return False


def of_file(file: CollectorFile) -> list[KilledProcess]:
    """Returns a file's killed processes, as if it were the only file and had no ranks."""
    found = []
    nodes = Nodes(file, Tree(), False, set())
    for record in file.fatal_signals.values():
        process, thread = file.processes.get(record.id), file.threads.get(record.thread)
        if process is None or thread is None:
            continue
        found.append(
            KilledProcess(
                file=0,
                record=record,
                time=record.time / 1e9,
                process=process,
                rank=None,
                is_main=process.parent is None,
                thread=None if thread.tid == process.pid else f"{thread.tid} ({thread.name})",
                sender=_sender(file, record),
                is_crash=record.is_crash and not _passes_on(file, record),
                is_stopped_worker=_is_stopped_worker(file, record),
                timers=_timers(nodes, record.context),
                stack=list(reversed(nodes.stack(record.stack))),
            )
        )
    return found


def of_job(
    files: Sequence[CollectorFile], by_file: Sequence[Sequence[KilledProcess]]
) -> list[KilledProcess]:
    """Returns all files' killed processes: crashes first, and then in the order of time.

    The files' outlines will do.
    """
    if not any(by_file):
        return []
    ranks, offsets = numbering.number_processes(files), numbering.start_offsets(files)
    found = []
    for index, processes in enumerate(by_file):
        for killed in processes:
            rank_id = ranks.ids[index, killed.record.id]
            rank = rank_id.rank if ranks.has_ranks and not rank_id.is_launcher else None
            time = (offsets[index] + killed.record.time) / 1e9
            is_main = killed.is_main or (rank is not None and rank_id.process == 0)
            found.append(
                killed._replace(
                    file=index,
                    time=time,
                    rank=rank,
                    is_main=is_main,
                    is_stopped_worker=killed.is_stopped_worker and not is_main,
                )
            )
    return sorted(found, key=lambda killed: (not killed.is_crash, killed.time))


def grouped(processes: Sequence[KilledProcess]) -> list[list[KilledProcess]]:
    """Groups the processes that one signal ended at one line."""
    groups: dict[tuple[Any, ...], list[KilledProcess]] = {}
    for killed in processes:
        record = killed.record
        who = killed.program, killed.rank is None, killed.is_main
        what = record.signal, record.reason, record.ending, killed.is_crash
        where = killed.own_frame, killed.python_line, *killed.timers
        groups.setdefault((*who, *what, *where), []).append(killed)
    return list(groups.values())


def frame_text(site: Site) -> str:
    """Returns a frame's function, with its source line or else its binary."""
    if site.group == Group.PYTHON:
        where = python_paths.short_path(site.file or "") + (f":{site.line}" if site.line else "")
    elif site.line:
        where = f"{os.path.basename(site.file or '')}:{site.line}"
    elif site.address and not site.function:
        where = f"{_module(site)}+{site.address:#x}"
    else:
        where = _module(site)
    name = in_brief(site.function or "UNRESOLVED")
    if not where:
        return name
    if site.group == Group.INLINED:
        where += ", inlined"
    if site.guessed:
        where += ", guessed"
    return f"{name} ({where})"


def _who(group: Sequence[KilledProcess]) -> str:
    first, ranks = group[0], {each.rank for each in group if each.rank is not None}
    if ranks:
        name = f"{'ranks' if len(ranks) > 1 else 'rank'} {as_ranges(ranks)}"
        return name if first.is_main else f"{first.program} of {name}"
    pids = listed([str(each.process.pid) for each in group], 3)
    return f"{first.program} (pid {pids})"


def headline(group: Sequence[KilledProcess]) -> str:
    """Says who was ended, by what and when. The details are those of the first process."""
    first, record = group[0], group[0].record
    details = [record.reason or record.meaning]
    if record.address is not None:
        details.append(f"at {record.address:#x}")
    if first.sender not in (None, "itself"):
        details.append(f"sent by {first.sender}")
    text = f"{_who(group)}: {record.signal} ({', '.join(details)}) at {first.time:.2f} s"
    return f"{text}, caught, then {record.ending}" if record.ending else text


def whereabouts(killed: KilledProcess) -> str:
    """Says in which function, timers and thread a process was. Empty if nothing is known."""
    parts = [f"in {frame_text(killed.own_frame)}"] if killed.own_frame else []
    if (line := killed.python_line) and line != killed.own_frame:
        parts.append(f"called from {frame_text(line)}")
    if killed.timers:
        parts.append(f"under {' => '.join(map(in_brief, killed.timers[-4:]))}")
    if killed.thread:
        parts.append(f"in thread {killed.thread}")
    if parts and killed.is_crash and not killed.record.took_it:
        return f"main thread {', '.join(parts)}"
    return ", ".join(parts)


def _crash_note(group: Sequence[KilledProcess]) -> Note:
    first, frame = group[0], group[0].own_frame
    return caveats.CRASH(
        description=", ".join(filter(None, [headline(group), whereabouts(first)])),
        signal=first.record.signal,
        ranks=sorted({each.rank for each in group if each.rank is not None}),
        function=frame.function if frame else None,
        file=frame.file if frame else None,
        line=frame.line if frame else None,
    )


def crash_notes(processes: Sequence[KilledProcess]) -> list[Note]:
    """Returns a note for each of the first few groups of crashes, and one for the rest."""
    groups = [group for group in grouped(processes) if group[0].is_crash]
    notes = list(map(_crash_note, groups[:_MOST_NOTES]))
    if rest := sum(map(len, groups[_MOST_NOTES:])):
        notes.append(caveats.MORE_CRASHES(count=rest))
    return notes


def perf_backend_notes(file: CollectorFile) -> Iterator[Note]:
    """Yields what the perf backend could not tell of a crash."""
    if not _is_of_perf(file):
        return
    if any(each.is_crash for each in file.fatal_signals.values()):
        yield caveats.CRASH_UNDER_PERF()
    elif not file.fatal_signals:
        for each in signal.Signals:
            if file.status.exit_status == 128 + each and each.name in schema.CRASH_SIGNALS:
                yield caveats.STATUS_SUGGESTS_CRASH(status=128 + each, signal=each.name)


def metadata(killed: KilledProcess) -> Iterator[tuple[str, str]]:
    """Yields the thread's metadata. SIGNAL and BACKTRACE have the forms that ParaProf reads."""
    record = killed.record
    yield "SIGNAL", record.meaning
    if record.reason:
        yield "SIGNAL Reason", record.reason
    if record.address is not None:
        yield "SIGNAL Address", f"{record.address:#x}"
    if killed.timers:
        yield "SIGNAL Timer", " => ".join(killed.timers)
    for level, site in enumerate(killed.stack, 1):
        function, source = site.function or "(unknown)", site.file or "(unknown)"
        frame = f"[{function}] [{source}:{site.line}] [{site.module or 'unknown'}]"
        yield f"BACKTRACE({1:5}) {level:3}", frame
