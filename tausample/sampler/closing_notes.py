"""Warnings about what was asked for and not done, which only the end of a recording can tell."""

import os
from collections.abc import Iterator

from tausample.printable import listed
from tausample.sampler import libraries, tau_settings
from tausample.sampler.backend import Backend
from tausample.sampler.links import Links
from tausample.sampler.options import Options
from tausample.sampler.processes import Processes


def on_unused_settings(options: Options, processes: Processes) -> Iterator[str]:
    inner = {
        name
        for record in processes.records()
        for name, value in record.environment.items()
        if tau_settings.is_setting(name)
        and value not in (os.environ.get(name), options.metadata.get(name))
    }
    if inner:
        yield (
            f"{listed(sorted(inner))}: set only inside the program, and so ignored. "
            "Set TAU's variables for tausample itself."
        )


def on_untimed_libraries(
    backend: Backend, processes: Processes, is_preloaded: bool
) -> Iterator[str]:
    """For a recording whose uprobes time none."""
    if backend.name == "perf":
        why = "Without privilege, use `run` and a shared library, or `tausample wrap`."
    elif backend.uprobes and not backend.uprobes.has_multi:
        why = "This kernel lacks uprobe_multi: name a few, as in --probe MPI_Allreduce."
    else:
        why = "They are linked into the program: add --no-preload, or name it in the command."
    programs = {record.executable for record in processes.records()}
    files = (file for file in processes.files if file.path in programs or not is_preloaded)
    if file := libraries.first_untimed(files, is_preloaded):
        yield f"The MPI or OpenSHMEM calls of {file.path} were not timed. {why}"


def on_what_matched_nothing(
    options: Options, processes: Processes, links: Links | None, is_joined: bool
) -> list[str]:
    records, variable, chosen = processes.records(), options.rank_variable, options.select_file
    texts = links.probes.warnings() if links else []
    if variable and all(record.rank_variable != variable for record in records):
        texts.append(f"No process had a rank in {variable}.")
    texts += chosen.on_unused_entries() if chosen else ()
    # Another node or step may run another program, in which it does match.
    programs = sorted({os.path.basename(r.executable) for r in records if r.parent is None})
    return [f"In {listed(programs)}: {text}" if is_joined else text for text in texts]
