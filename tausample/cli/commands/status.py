"""`tausample status`, which lists the daemon's recordings."""

import contextlib
import datetime
import os
import time
from pathlib import Path

import click

from tausample.text.printable import counted, printable

_HEADINGS = ("PID", "UID", "Running", "Hz", "Processes", "Probes", "Maps, MB")


def _recording_of(collector: int) -> str:
    """Returns the folder that a collector writes to, or a dash.

    The daemon knows no paths, but the collector has its file open.
    """
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{collector}/fd").iterdir():
            with contextlib.suppress(OSError):
                if (path := link.readlink()).suffix == ".tsr":
                    return str(path.parent)
    return "-"


@click.command("status")
def command() -> None:
    """List your recordings that the daemon is serving on this node. Root sees everybody's."""
    from tausample.daemon.connection import status

    found = status()
    if found.recordings:
        print(*(f"{heading:>9}" for heading in _HEADINGS), " Recording")
    for each in found.recordings:
        age = datetime.timedelta(seconds=max(int(time.time() - each.started), 0))
        cells = (each.target, each.uid, age, each.rate or "-", each.processes, each.probes)
        row = (f"{cell!s:>9}" for cell in (*cells, each.map_bytes >> 20))
        print(*row, "", printable(_recording_of(each.collector)))
    limit = f", of the {found.policy.max_recordings} that you may have" if os.geteuid() else ""
    print(f"{counted(len(found.recordings), 'recording')} in progress{limit}.")
