"""A timer's calls and time by the line that called it, where the recording keeps those apart."""

from typing import NamedTuple

import numpy as np

from tausample.catalog import messages
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording.nodes import Nodes, frame_sites
from tausample.profile.tree import Site
from tausample.recording.reader import CollectorFile
from tausample.recording.schema import TimerGroup


class _CallSite(NamedTuple):
    node: int  # the timer's
    caller: int
    is_outermost: bool  # otherwise its time is already in that of a call further out


_NONE = _CallSite(node=-1, caller=-1, is_outermost=False)
_MOST_BYTES = 2.0**56  # which leaves room for sums


class CallSites:
    """Makes the call-site rows of one file.

    `callers` gives each calling line its index, and gains those that are new.
    """

    def __init__(self, file: CollectorFile, nodes: Nodes, callers: dict[Site, int]) -> None:
        self._file = file
        self._by_context: dict[int, _CallSite] = {}
        for context, (frame,) in file.call_sites.items():
            timer = file.timers.get(file.contexts.get(context, (0, 0))[1])
            if timer and timer.group == TimerGroup.OPENMP:
                continue  # its call site is part of its name
            line = frame_sites(file, frame)[-1]
            if line.group != Group.PYTHON:
                line = line._replace(group=Group.USER, guessed=False)
            caller = callers.setdefault(line, len(callers))
            self._by_context[context] = _CallSite(nodes.timer(context), caller, is_outermost=True)
        for context, found in self._by_context.items():
            self._by_context[context] = found._replace(is_outermost=not self._is_recursive(context))

    def _is_recursive(self, context: int) -> bool:
        """Whether the same timer, called from the same line, is open further out."""
        contexts = self._file.contexts
        (parent, timer), caller = contexts.get(context, (0, 0)), self._by_context[context].caller
        while parent < context and parent in contexts:
            context, (parent, outer_timer) = parent, contexts[parent]
            if outer_timer == timer and self._by_context.get(context, _NONE).caller == caller:
                return True
        return False

    def _matching(self, timers: Table, contexts: list[int], group: Array) -> Table:
        """Returns the rows of `timers` for which `contexts[group]` has a call site, with that."""
        sites = np.array([self._by_context.get(each, _NONE) for each in contexts], np.int64)
        nodes, callers, is_outermost = sites.reshape(-1, 3).T
        found = np.flatnonzero(nodes[group] >= 0)
        rows = {name: timers[name][found] for name in ("slice", "thread", "calls", "time")}
        own = group[found]
        return rows | {
            "node": nodes[own],
            "caller": callers[own],
            "is_outermost": is_outermost[own],
        }

    def placed(self, table: Table) -> Table:
        """Returns the rows whose context has a call site, with node and caller in its place."""
        group, examples = tables.groups(table, ["context"])
        found = [self._by_context.get(each, _NONE) for each in table["context"][examples].tolist()]
        nodes, callers, _ = np.array(found, np.int64).reshape(-1, 3).T
        rows = {name: table[name].astype(np.int64) for name in table if name != "context"}
        rows |= {"node": nodes[group], "caller": callers[group]}
        return tables.take(rows, rows["node"] >= 0)

    def _sent(self, events: Table) -> Table:
        """Returns the bytes that each call site has sent, in the column `sent`."""
        ids = [id for id, event in self._file.events.items() if event.type.is_a(messages.SENT)]
        sizes = {name: events[name] for name in ("slice", "thread", "context")}
        sizes["sent"] = np.clip(events["sum"], 0, _MOST_BYTES)
        return self.placed(tables.take(sizes, tables.is_in(events["event"], ids)))

    def rows(self, timers: Table, events: Table) -> Table:
        """Returns `Measurements.call_sites` for the file's timers and events, with their slices."""
        keys = ("slice", "thread", "node", "caller")
        timers = timers if self._by_context else tables.take(timers, np.zeros(0, int))
        group, examples = tables.groups(timers, ["context"])
        contexts = timers["context"][examples].tolist()
        parents = [self._file.contexts.get(context, (0, 0))[0] for context in contexts]
        own, inner = self._matching(timers, contexts, group), self._matching(timers, parents, group)
        of_own = {name: own[name] for name in keys} | {
            "calls": own["calls"],
            "subcalls": np.zeros_like(own["calls"]),
            "exclusive": own["time"],
            "inclusive": own["time"] * own["is_outermost"],
        }
        of_inner = {name: inner[name] for name in keys} | {
            "calls": np.zeros_like(inner["calls"]),
            "subcalls": inner["calls"],
            "exclusive": -inner["time"],
            "inclusive": np.zeros_like(inner["time"]),
        }
        parts = [
            {name: np.zeros_like(part["node"]) for name in (*of_own, "sent")} | part
            for part in (of_own, of_inner, self._sent(events))
        ]
        return tables.sum_by(tables.concatenate(parts), keys)
