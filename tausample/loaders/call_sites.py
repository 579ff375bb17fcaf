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
        rows = []
        columns = (timers[name].tolist() for name in ("thread", "context", "calls", "time"))
        for thread, context, calls, time in zip(*columns, strict=True) if self._places else ():
            if place := self._places.get(context):
                rows.append((thread, *place[:2], calls, 0, time, time * place[2]))
            if place := self._places.get(self._file.contexts.get(context, (0, 0))[0]):
                rows.append((thread, *place[:2], 0, calls, -time, 0))
        names = ("thread", "node", "caller", "calls", "subcalls", "exclusive", "inclusive")
        table = dict(zip(names, np.array(rows, np.int64).reshape(-1, len(names)).T, strict=True))
        return tables.sum_by(table, names[:3])
