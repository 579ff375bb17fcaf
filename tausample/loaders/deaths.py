"""The processes that signals ended: which was the cause, and where each of them was."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tausample.cpp_names import in_brief
from tausample.loaders import numbering
from tausample.loaders.sites import Nodes
from tausample.printable import counted, listed
from tausample.profile.tree import ROOT, Site, Tree
from tausample.ranges import as_ranges
from tausample.recording import schema
from tausample.recording.reader import CollectorFile

_LANGUAGE_RUNTIME = re.compile(r"lib(c|m|pthread|gcc_s|stdc\+\+|c\+\+\w*|gfortran)[.-].*")
_MOST_WARNINGS = 3
_PERF_LACKS = "The perf backend sees neither the thread nor the stack; the bpf backend does."


class Death(NamedTuple):
    file: int  # its index
    record: schema.Death
    time: float  # in seconds from the first collector's start
    process: schema.Process
    rank: int | None  # None in a launcher, and in a job without ranks
    is_main: bool  # a rank's own process, or the command
    thread: str | None  # None for the main one
    sender: str | None
    is_crash: bool
    timers: list[str]  # outermost first
    stack: list[Site]  # innermost first

    @property
    def program(self) -> str:
        return os.path.basename(self.process.executable) or "unknown"

    @property
    def place(self) -> Site | None:
        """The innermost frame that is likely to be the user's own."""
        own = [s for s in self.stack if not _LANGUAGE_RUNTIME.fullmatch(_module(s))]
        with_lines = [s for s in own if s.line and not (s.file or "").startswith("/usr/include/")]
        in_program = [s for s in own if s.module == self.process.executable and not self.is_crash]
        return next(iter(with_lines or in_program or own or self.stack), None)

    @property
    def is_routine(self) -> bool:
        """As in `yes | head`."""
        return self.record.signal == "SIGPIPE" and not self.is_main

    @property
    def cut(self) -> str | None:
        """Why the stack does not reach its root."""
        end = self.record.end
        return None if end in schema.WHOLE_ENDS else schema.end_text(end)


def _module(site: Site) -> str:
    return os.path.basename(site.module or "")


def _timers(nodes: Nodes, context: int) -> list[str]:
    tree, node, names = nodes.tree, nodes.timer(context), list[str]()
    while node != ROOT:
        names.append(tree.sites[node].function or "[unnamed]")
        node = tree.parents[node]
    return names[::-1]


def _sender(file: CollectorFile, record: schema.Death) -> str | None:
    if record.sender in (None, file.processes[record.id].pid):
        return "itself" if record.sender else None
    names = [each.executable for each in file.processes.values() if each.pid == record.sender]
    return os.path.basename(names[-1]) if names else f"process {record.sender}"


def _passes_on(file: CollectorFile, record: schema.Death) -> bool:
    """A wrapper such as `timeout` raises the signal that its child died of."""
    return record.sender == file.processes[record.id].pid and any(
        each.signal == record.signal and file.processes[each.id].parent == record.id
        for each in file.deaths.values()
        if each.id in file.processes
    )


def of_file(file: CollectorFile) -> list[Death]:
    """As if it were the only file, and had no ranks."""
    found = []
    nodes = Nodes(file, Tree(), False, set())
    for record in file.deaths.values():
        process, thread = file.processes.get(record.id), file.threads.get(record.thread)
        if process is None or thread is None:
            continue
        found.append(
            Death(
                *(0, record, record.time / 1e9, process, None),
                is_main=process.parent is None,
                thread=None if thread.tid == process.pid else f"{thread.tid} ({thread.name})",
                sender=_sender(file, record),
                is_crash=record.is_crash and not _passes_on(file, record),
                timers=_timers(nodes, record.context),
                stack=list(reversed(nodes.stack(record.stack))),
            )
        )
    return found


def of_job(files: Sequence[CollectorFile], by_file: Sequence[Sequence[Death]]) -> list[Death]:
    """Crashes first, and otherwise in the order of time. Outlines of the files will do."""
    if not any(by_file):
        return []
    (places, has_ranks), offsets = numbering.number_processes(files), numbering.start_offsets(files)
    found = []
    for index, deaths in enumerate(by_file):
        for death in deaths:
            place = places[index, death.record.id]
            rank = place.rank if has_ranks and not place.is_launcher else None
            time = (offsets[index] + death.record.time) / 1e9
            is_main = death.is_main or (rank is not None and place.process == 0)
            found.append(death._replace(file=index, time=time, rank=rank, is_main=is_main))
    return sorted(found, key=lambda death: (not death.is_crash, death.time))


def grouped(deaths: Sequence[Death]) -> list[list[Death]]:
    """Those of one signal at one place go together."""
    groups: dict[tuple[Any, ...], list[Death]] = {}
    for death in deaths:
        record = death.record
        who = death.program, death.rank is None, death.is_main
        what = record.signal, record.reason, record.ending, death.is_crash
        groups.setdefault((*who, *what, death.place, *death.timers), []).append(death)
    return list(groups.values())


def frame_text(site: Site) -> str:
    if site.line:
        where = f"{os.path.basename(site.file or '')}:{site.line}"
    else:
        where = _module(site) + f"+{site.address or 0:#x}" * bool(
            site.address and not site.function
        )
    marks = ", inlined" * (site.group == "inlined") + ", guessed" * site.guessed
    return in_brief(site.function or "UNRESOLVED") + f" ({where}{marks})" * bool(where)


def _who(group: Sequence[Death]) -> str:
    first, ranks = group[0], {each.rank for each in group if each.rank is not None}
    if ranks:
        name = f"{'ranks' if len(ranks) > 1 else 'rank'} {as_ranges(ranks)}"
        return name if first.is_main else f"{first.program} of {name}"
    pids = listed([str(each.process.pid) for each in group], 3)
    return f"{first.program} (pid {pids})"


def headline(group: Sequence[Death]) -> str:
    """Who, what and when. The details are those of the first."""
    first, record = group[0], group[0].record
    details = [record.reason or record.meaning]
    details += [f"at {record.address:#x}"] if record.address is not None else []
    details += [f"sent by {first.sender}"] * (first.sender not in (None, "itself"))
    text = f"{_who(group)}: {record.signal} ({', '.join(details)}) at {first.time:.2f} s"
    return text + f", caught, then {record.ending}" * bool(record.ending)


def whereabouts(death: Death) -> str:
    parts = [f"in {frame_text(death.place)}"] if death.place else []
    parts += [f"under {' => '.join(map(in_brief, death.timers[-4:]))}"] * bool(death.timers)
    parts += [f"in thread {death.thread}"] * bool(death.thread)
    is_stand_in = death.is_crash and not death.record.took_it and parts
    return "main thread " * bool(is_stand_in) + ", ".join(parts)


def sentence(group: Sequence[Death]) -> str:
    return ", ".join(filter(None, [headline(group), whereabouts(group[0])]))


def warnings(deaths: Sequence[Death]) -> list[str]:
    groups = [group for group in grouped(deaths) if group[0].is_crash]
    texts = [f"Crash of {sentence(group)}." for group in groups[:_MOST_WARNINGS]]
    if rest := sum(map(len, groups[_MOST_WARNINGS:])):
        texts.append(f"{counted(rest, 'more crash', 'more crashes')}; `tausample info` has all.")
    return texts


def on_what_is_missing(file: CollectorFile) -> Iterator[str]:
    if not file.header or file.header.backend != "perf":
        return
    if any(death.is_crash for death in file.deaths.values()):
        yield f"A process crashed. {_PERF_LACKS}"
    elif not file.deaths:
        for each in signal.Signals:
            if file.status.exit_status == 128 + each and each.name in schema.CRASH_SIGNALS:
                yield f"Exit status {128 + each} suggests a crash by {each.name}. {_PERF_LACKS}"


def facts(death: Death) -> dict[str, Any]:
    """For `info --json`."""
    record = death.record
    names = ("signal", "reason", "address", "sender", "ending")
    return {
        "is_crash": death.is_crash,
        "rank": death.rank,
        "pid": death.process.pid,
        "executable": death.process.executable,
        "thread": death.thread,
        "time": death.time,
        **{name: getattr(record, name) for name in names},
        "timers": death.timers,
        "stack": [
            {name: getattr(site, name) for name in ("function", "file", "line", "module")}
            for site in death.stack
        ],
        "stack_cut": death.cut,
    }


def metadata(death: Death) -> Iterator[tuple[str, str]]:
    """SIGNAL and BACKTRACE have TAU's forms, from which ParaProf opens the source."""
    record = death.record
    yield "SIGNAL", record.meaning
    if record.reason:
        yield "SIGNAL Reason", record.reason
    if record.address is not None:
        yield "SIGNAL Address", f"{record.address:#x}"
    if death.timers:
        yield "SIGNAL Timer", " => ".join(death.timers)
    for level, site in enumerate(death.stack, 1):
        function, source = site.function or "(unknown)", site.file or "(unknown)"
        place = f"[{function}] [{source}:{site.line}] [{site.module or 'unknown'}]"
        yield f"BACKTRACE({1:5}) {level:3}", place
