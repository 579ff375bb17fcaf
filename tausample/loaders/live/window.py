"""The last slices of a growing file, as a file of their own that the usual loader can read."""

from collections import Counter
from dataclasses import replace

from tausample.columns import tables
from tausample.loaders.live.tail import Tail
from tausample.loaders.recording import symbolization
from tausample.recording import schema
from tausample.recording.reader import CollectorFile
from tausample.scopes import Scope

NOT_NAMED_YET = "[not named yet]"


class Window:
    """A file's last slices, and the stacks and frames that they use.

    Loading them costs the same however long the run has lasted.
    """

    def __init__(self, tail: Tail, is_empty: bool = False) -> None:
        """With `is_empty` it has no slices, and tells only which processes there were."""
        self.whole = whole = tail.file
        no_events = schema.table_of(schema.EVENTS, [])
        slices = [] if is_empty else tail.slices()
        self._slices = [replace(piece, events=no_events) for piece in slices]
        self._times = Counter[int]()  # by stack
        for table in (each for piece in self._slices for each in (piece.samples, piece.waits)):
            sums = tables.sum_by({name: table[name] for name in ("stack", "time")}, ["stack"])
            stacks, times = sums["stack"].tolist(), sums["time"].tolist()
            self._times.update(dict(zip(stacks, times, strict=True)))
        self._stacks: dict[int, tuple[int, int]] = {}
        for innermost in self._times:
            stack = innermost
            while stack in whole.stacks and stack not in self._stacks:
                self._stacks[stack] = whole.stacks[stack]
                stack = whole.stacks[stack][0]
        used = {frame for _, frame in self._stacks.values()}
        used.update(frame for (frame,) in whole.call_sites.values())
        used.update(timer.frame for timer in whole.timers.values())
        self._frames = {frame for frame in used if frame in whole.frames}

    @property
    def unnamed(self) -> set[int]:
        """The frames in use that have no names yet."""
        return {frame for frame in self._frames if frame not in self.whole.names}

    def unnamed_and_whole_time(self) -> tuple[int, int]:
        """Returns the time of the stacks that have such a frame, and a time to judge that by.

        The second leaves out waits, most of which are those of idle threads.
        """
        unnamed, lacking = self.unnamed, set[int]()
        for stack, (caller, frame) in sorted(self._stacks.items()):
            if frame in unnamed or caller in lacking:
                lacking.add(stack)
        sampled = sum(int(piece.samples["time"].sum()) for piece in self._slices)
        length = sum(piece.end - piece.start for piece in self._slices)
        return sum(self._times[stack] for stack in lacking), max(sampled, length)

    def as_file(self) -> CollectorFile:
        """Returns the window as a finished file, without what only a whole run can be judged by."""
        whole, placeholder = self.whole, [Scope("function", NOT_NAMED_YET, None, 0)]
        counters = {name: n for name, n in whole.status.counters.items() if name != "cpu_time"}
        file = CollectorFile(
            whole.path,
            header=whole.header,
            status=replace(whole.status, counters=counters, ended="the window's end"),
            processes={
                key: replace(each, untimed=[], probed_since=[])
                for key, each in whole.processes.items()
            },
            threads={key: replace(each, cpu_time=None) for key, each in whole.threads.items()},
            streams=dict(whole.streams),
            modules=dict(whole.modules),
            timers=whole.timers,
            frames={frame: whole.frames[frame] for frame in self._frames},
            stacks=dict(self._stacks),
            contexts=dict(whole.contexts),
            call_sites=dict(whole.call_sites),
            names={frame: whole.names.get(frame, placeholder) for frame in self._frames},
            problems=dict(whole.problems),
            slices=self._slices,
            damaged_bytes=whole.damaged_bytes,
        )
        symbolization.fill_in(file)
        return file
