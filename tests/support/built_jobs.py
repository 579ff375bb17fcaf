"""Writes the recording of an MPI job from what each rank did. Times are seconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from support.headers import header_of
from tausample.catalog import messages
from tausample.recording import schema, writer
from tausample.recording.schema import Awaited, Cause, End, FrameKind, ModuleKind
from tausample.scopes import Scope

SECOND, DURATION = 10**9, 10


class Calls(NamedTuple):
    """A rank's calls of one function from one line of `exchange`."""

    function: str
    times: list  # of each call
    line: int = 1
    size: int = 0
    members: int = 0  # if they are logged
    group: int = 1
    rarities: dict | None = None  # of the calls that are logged, by number; None for all
    repeats: int = 1  # how many calls each of `times` stands for
    is_wrapped: bool = True  # otherwise only their totals are known, as with uprobes


@dataclass
class Rank:
    """A rank with one thread. A stack is the names of its functions beneath main, as in "a b"."""

    calls: list
    running: dict = field(default_factory=dict)  # by stack, as the next two
    blocked: dict = field(default_factory=dict)
    delays: dict = field(default_factory=dict)
    preempted: float = 0


class _Host:
    def __init__(self, folder, name, started):
        header = header_of("app", architecture="x86_64", measures_waits=True)
        header.host, header.started = name, header.started + started
        self.file = writer.Writer(folder / f"{name}.tsr", header)
        self.file.define(schema.Module(1, ModuleKind.FILE, "/home/me/app"))
        self.names, self.stacks, self.contexts = {}, {(): 0}, {}
        self.rows = {name: [] for name in schema.SLICE_TABLES}
        self.file.define(schema.Event.of(1, messages.SENT(), has_context=False))
        self.file.define(schema.Event.of(2, messages.RECEIVED(), has_context=False))

    def stack(self, text, line=1):
        frames = ()
        for function in ["main", *text.split()]:
            caller, frames = self.stacks[frames], (*frames, (function, line))
            if frames not in self.stacks:
                id = self.stacks[frames] = len(self.stacks)
                self.file.add_row("frames", (id, 1, id, 0, FrameKind.NATIVE))
                self.file.add_row("stacks", (id, caller, id))
                self.names[id] = [Scope("function", function, "app.c", line)]
        return self.stacks[frames]

    def context(self, calls):
        if (key := (calls.function, calls.line)) not in self.contexts:
            id = self.contexts[key] = len(self.contexts) + 3
            self.file.define(schema.Timer(id, calls.function, schema.TimerGroup.MPI, 0))
            self.file.add_row("contexts", (id, 0, id))
            self.file.add_row("call_sites", (id, self.stack("exchange", calls.line)))
        return self.contexts[key]

    def add_calls(self, thread, calls):
        context, times = self.context(calls), [round(each * SECOND) for each in calls.times]
        count, total, size = len(times) * calls.repeats, sum(times) * calls.repeats, calls.size
        self.rows["timers"].append((thread, context, count, total))
        for event, word in (1, "send"), (2, "recv"):
            if word in calls.function.lower():
                sizes = count, count * size, 0, size, size
                self.rows["events"].append((thread, context, event, *sizes))
        if calls.is_wrapped:
            is_of_peer = calls.function[4:8] in ("Send", "Recv", "Wait")
            awaited = Awaited.PEER if is_of_peer else Awaited.GROUP
            row = (thread, context, awaited, size, count, total, min(times))
            self.rows["blocking_calls"].append(row)
        rarities = calls.rarities or dict.fromkeys(range(len(times)), 0)
        for number, rarity in rarities.items() if calls.members else ():
            place = (calls.group, number, thread, context, size)
            self.rows["collectives"].append((*place, calls.members, times[number], rarity))

    def add(self, id, rank, *, number, world, size):
        process = schema.Process(id, id, None, 0, ["app"], "/home/me/app", world=f"world {world}")
        process.rank, process.rank_variable, process.mpi_since = number, "PMI_RANK", 0
        process.environment = {"PMI_SIZE": str(size)}
        self.file.define(process)
        self.file.define(schema.Location(id, id, id, "app", 0, DURATION * SECOND))
        for calls in rank.calls:
            self.add_calls(id, calls)
        for text, time in rank.running.items():
            keys = id, 0, self.stack(text), End.ROOT, 0
            self.rows["samples"].append((*keys, round(100 * time), round(time * SECOND)))
        for text, time in rank.blocked.items():
            self.rows["waits"].append((id, 0, self.stack(text), 0, Cause.IO, 1, time * SECOND))
        self.rows["waits"].append((id, 0, 0, 0, Cause.PREEMPTED, 1, rank.preempted * SECOND))
        for text, time in rank.delays.items():
            self.rows["delays"].append((id, 0, self.stack(text), 0, time * SECOND))

    def close(self):
        tables = {n: schema.table_of(schema.SLICE_TABLES[n], rows) for n, rows in self.rows.items()}
        self.file.write_slice(schema.Slice(0, DURATION * SECOND, **tables))
        self.file.write_names(self.names)
        self.file.write_status(schema.Status(ended="the program ended"))
        self.file.close()


def write_job(folder, *worlds, host_count=1):
    """Each world is a list of ranks, with None for one that is not recorded.

    The ranks go round the hosts, whose clocks are a second apart.
    """
    folder.mkdir()
    hosts = [_Host(folder, f"host{index}", started=index) for index in range(host_count)]
    for world, ranks in enumerate(worlds):
        for number, rank in enumerate(ranks):
            if rank:
                id = 100 * world + number + 1
                hosts[number % host_count].add(
                    id, rank, number=number, world=world, size=len(ranks)
                )
    for host in hosts:
        host.close()
    return folder
