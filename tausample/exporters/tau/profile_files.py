"""TAU's profile.N.C.T files, as pprof, ParaProf and Hatchet read them."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tausample.exporters import files
from tausample.exporters.tau import tau_files, tau_rows
from tausample.profile.listings import CALLS, SUBCALLS, Listing
from tausample.profile.measurements import Measurements
from tausample.text.printable import printable


def _lines(listing: Listing, metric: int) -> Iterator[str]:
    values = listing.values[:, [CALLS, SUBCALLS, 2 + 2 * metric, 3 + 2 * metric]].tolist()
    for name, group, row in zip(listing.names, listing.groups, values, strict=True):
        yield f'"{printable(name)}" {tau_rows.numbers(row)} 0 GROUP="{printable(group)}" \n'
    yield "0 aggregates\n"
    if listing.event_names:
        yield f"{len(listing.event_names)} userevents\n# eventname numevents max min mean sumsqr\n"
    for name, row in zip(listing.event_names, listing.events.tolist(), strict=True):
        yield f'"{printable(name)}" {tau_rows.numbers(row)}\n'


def _write_all(data: Measurements, folder: Path) -> None:
    metrics, listings = tau_rows.to_export(data)
    for thread, numbers, metadata in tau_rows.described(data, list(listings)):
        for index, metric in enumerate(metrics):
            own = folder / tau_files.folder_of(metric) if len(metrics) > 1 else folder
            own.mkdir(exist_ok=True)
            # Hatchet takes the first value for the metric's name, and a # for the heading's end.
            xml = tau_rows.metadata_xml([("Metric Name", metric), *metadata])
            word, listing = tau_files.as_word(metric), listings[thread]
            with (own / "profile.{}.{}.{}".format(*numbers)).open("w", encoding="utf-8") as file:
                file.write(f"{len(listing.names)} templated_functions_MULTI_{word}\n")
                file.write("# Name Calls Subrs Excl Incl ProfileCalls # ")
                file.write(re.sub("(?<!&)#", "&#35;", xml) + "\n")
                file.writelines(_lines(listing, index))


def _replace_within(data: Measurements, folder: Path) -> None:
    """Exports into an existing folder, which may have other files or be a working directory."""
    old = tau_files.earlier_export(folder)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
        _write_all(data, Path(drafts))
        new = {folder / path.relative_to(drafts): path for path in Path(drafts).rglob("profile.*")}
        for target, path in new.items():
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        for path in set(old) - new.keys():
            path.unlink()
        for emptied in {path.parent for path in old} - {folder}:
            with contextlib.suppress(OSError):  # it has other files
                emptied.rmdir()


def export(data: Measurements, folder: Path) -> None:
    """Writes a file for each thread and metric.

    An earlier export in the folder is replaced, but TAU's own files never are.
    """
    with files.explained(folder):
        if os.path.lexists(folder):
            _replace_within(data, folder)
            return
        with files.new_folder(folder) as draft:
            _write_all(data, draft)
