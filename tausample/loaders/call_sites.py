"""A timer's calls and time by the line that called it, where the recording keeps those apart."""

import numpy as np

from tausample import tables
from tausample.loaders.sites import Nodes, frame_sites
from tausample.profile.tree import Site
from tausample.recording.reader import CollectorFile
from tausample.tables import Table


class CallSites:
    """`callers` gives each calling line its index, and is shared by all of a recording's files."""

    def __init__(self, file: CollectorFile, nodes: Nodes, callers: dict[Site, int]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int, bool]] = {}
        for context, (frame,) in file.call_sites.items():
            timer = file.timers.get(file.contexts.get(context, (0, 0))[1])
            if timer and timer.group == "openmp":
                continue  # its site is in its name
            line = frame_sites(file, frame)[-1]._replace(group="user", guessed=False)
            self._places[context] = (
                nodes.timer(context),
                callers.setdefault(line, len(callers)),
                True,
            )
        for context, (node, caller, _) in self._places.items():
            self._places[context] = node, caller, not self._is_recursive(context)

    def _is_recursive(self, context: int) -> bool:
        contexts = self._file.contexts
        (parent, timer), caller = contexts.get(context, (0, 0)), self._places[context][1]
        while parent < context and parent in contexts:
            context, (parent, outer_timer) = parent, contexts[parent]
            if outer_timer == timer and self._places.get(context, (0, -1))[1] == caller:
                return True
        return False

    def rows(self, timers: Table) -> Table:
        """`timers` has a column for the slice too."""
        keys = ("slice", "thread", "node", "caller")
        timers = timers if self._places else tables.take(timers, np.zeros(0, int))
        group, examples = tables.groups(timers, ["context"])
        contexts, parts = timers["context"][examples].tolist(), []
        parents = [self._file.contexts.get(context, (0, 0))[0] for context in contexts]
        for owners in (contexts, parents):
            places = np.array([self._places.get(each, (-1, 0, 0)) for each in owners], np.int64)
            nodes, callers, is_outermost = places.reshape(-1, 3).T
            found = np.flatnonzero(nodes[group] >= 0)
            own, calls, time = group[found], timers["calls"][found], timers["time"][found]
            is_own = int(owners is contexts)
            parts.append(
                {name: timers[name][found] for name in keys[:2]}
                | {"node": nodes[own], "caller": callers[own]}
                | {"calls": calls * is_own, "subcalls": calls * (1 - is_own)}
                | {"exclusive": time if is_own else -time}
                | {"inclusive": time * is_outermost[own] * is_own}
            )
        return tables.sum_by(tables.concatenate(parts), keys)
