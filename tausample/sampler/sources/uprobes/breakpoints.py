"""Remembers where each program has had breakpoints, to tell which uprobe a fatal trap came from."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from tausample.catalog import uprobes as notes
from tausample.catalog.notes import Note
from tausample.columns.tables import Array
from tausample.recording import schema
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import Mapping
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection.reach import Program, Reach
from tausample.sampler.sources.uprobes.probes import Probes, ProbeSet


class Blame(NamedTuple):
    """The finding that a fatal breakpoint was, or may have been, the copy of a uprobe."""

    reason: str | None  # for the line on the crash; None where it is only a suspicion
    note: Note


def _on_known_probe(owner: schema.Timer | schema.Event, is_fallback: bool) -> Blame:
    if isinstance(owner, schema.Event):
        kind = notes.COPIED_MARKER
    else:
        kind = notes.COPIED_FALLBACK if is_fallback else notes.COPIED_PROBE
    return Blame(f"a copy of tausample's uprobe on {owner.name}", kind(name=owner.name))


class Breakpoints:
    """The probe points that have been attached in each program's mappings."""

    def __init__(self, probes: Probes, reach: Reach) -> None:
        self._probes, self._reach = probes, reach
        # These are the probes as first attached, since copied code keeps those throttled later.
        self._points: WeakKeyDictionary[Program, dict[tuple[ProbeSet, Mapping], Array]] = (
            WeakKeyDictionary()
        )

    def add(self, process: Process, probes: ProbeSet) -> None:
        points = self._points.setdefault(self._reach.of(process), {})
        for mapping in process.space.mappings:
            if mapping.file is probes.file:
                points.setdefault((probes, mapping), probes.probes)

    def blame(self, process: Process, address: int) -> Blame | None:
        """Explains a breakpoint that the kernel did not take for a uprobe; None if not ours."""
        program: Program | None = self._reach.of(process)
        points: dict[tuple[ProbeSet, Mapping], Array] = {}
        while program:  # a child inherits the copy
            points |= self._points.get(program, {})
            program = program.forked_from
        for (probes, mapping), rows in points.items():
            if mapping.start <= address < mapping.end:
                here = rows[rows["offset"] == address - mapping.start + mapping.offset]
                if owners := self._probes.owners(here["site"].tolist()):
                    return _on_known_probe(owners[0], is_fallback=probes.family is not None)
        present = address_space.find(process.space.mappings, address)
        owners = self._probes.owners([site for r in points.values() for site in r["site"].tolist()])
        if not owners or (present and present.file.kind == schema.ModuleKind.FILE):
            return None
        names = dict.fromkeys(o.label if isinstance(o, schema.Timer) else o.name for o in owners)
        return Blame(None, notes.PERHAPS_COPIED(names=list(names)))
