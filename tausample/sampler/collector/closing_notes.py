"""Notes on what was asked for and not done, which only the end of a recording can tell."""

import dataclasses
import os
from collections.abc import Iterable

from tausample.catalog.collector import IN_PROGRAMS, NO_RANK_IN_VARIABLE
from tausample.catalog.notes import Note
from tausample.catalog.tau_settings import SET_INSIDE_PROGRAM
from tausample.sampler.processes.tracker import Processes
from tausample.sampler.settings import tau_settings
from tausample.sampler.settings.options import Options


def on_unused_settings(options: Options, processes: Processes) -> list[Note]:
    """Returns a note if some of TAU's variables were set only inside the program."""
    names = {
        name
        for record in processes.records()
        for name, value in record.environment.items()
        if tau_settings.is_setting(name)
        and value not in (os.environ.get(name), options.metadata.get(name))
    }
    return [SET_INSIDE_PROGRAM(names=sorted(names))] if names else []


def on_what_matched_nothing(
    options: Options, processes: Processes, *, of_sources: Iterable[Note], is_joined: bool
) -> list[Note]:
    """Returns the sources' notes of this kind, and those on --rank-env and the select file."""
    notes, records, variable = list(of_sources), processes.records(), options.rank_variable
    if variable and all(record.rank_variable != variable for record in records):
        notes.append(NO_RANK_IN_VARIABLE(variable=variable))
    if options.select_file:
        notes += options.select_file.on_unused_entries()
    if not is_joined:
        return notes
    # Another node or step may run another program, in which the same pattern does match.
    programs = sorted({os.path.basename(r.executable) for r in records if r.parent is None})
    return [IN_PROGRAMS(programs=programs, note=dataclasses.asdict(note)) for note in notes]
