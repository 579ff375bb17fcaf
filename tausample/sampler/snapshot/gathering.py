"""Brings the snapshots of a step's nodes together, through their shared working directory.

Each node leaves a file for the first. Whoever removes a file shows what was in it: the first node
as a rule, and otherwise its writer, once the time is up. So no answer is lost or given twice.
"""

import contextlib
import os
import time
from pathlib import Path

import msgspec

from tausample.catalog import snapshot as notes
from tausample.linux import private_files
from tausample.sampler.snapshot import model
from tausample.sampler.snapshot.model import Snapshot
from tausample.sampler.system.slurm_jobs import Task

PATIENCE = 15.0  # seconds
_PAUSE = 0.05


def _remove(path: Path) -> bool:
    """Removes a file. Returns False if another node has done so first."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def _hand_in(snapshot: Snapshot, folder: Path, node: int) -> bool:
    """Leaves a snapshot for the first node, and returns whether that has taken it in time."""
    draft, part = folder / f"{node}.draft", folder / f"{node}.json"
    try:
        private_files.write(draft, model.encode(snapshot))
        draft.rename(part)
    finally:
        _remove(draft)
    deadline = time.monotonic() + PATIENCE
    try:
        while part.exists() and time.monotonic() < deadline:
            time.sleep(4 * _PAUSE)
    finally:
        is_left = _remove(part)
    return not is_left


def _collect(snapshot: Snapshot, folder: Path, nodes: int) -> None:
    """Adds the other nodes' snapshots to the first node's, for as long as they keep coming."""
    deadline = time.monotonic() + PATIENCE
    while len(snapshot.hosts) < nodes and time.monotonic() < deadline:
        time.sleep(_PAUSE)
        for part in folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
                other = model.decode(part.read_bytes())
                if _remove(part):
                    snapshot.add(other)
                    deadline = time.monotonic() + PATIENCE


def gather(snapshot: Snapshot, task: Task) -> Snapshot | None:
    """Returns the snapshot that this node is to print; None if the first node prints it."""
    folder = Path(f".tausample-stacks-{task.step}")
    try:
        with contextlib.suppress(FileExistsError):
            private_files.make_folder(folder)
        if folder.lstat().st_uid == os.geteuid():
            if task.node == 0:
                _collect(snapshot, folder, task.nodes)
            elif _hand_in(snapshot, folder, task.node):
                return None
    except OSError:
        pass
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
    if len(snapshot.hosts) < task.nodes:
        snapshot.notes.append(notes.SOME_NODES(count=len(snapshot.hosts), total=task.nodes))
    return snapshot
