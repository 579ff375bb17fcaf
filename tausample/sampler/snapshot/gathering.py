"""Brings the snapshots of a step's nodes together, through their shared working directory.

Each node leaves a file for the first. Whoever removes a file shows what was in it: the first node
as a rule, and otherwise its writer, once the time is up. So no answer is lost or given twice.
"""

import contextlib
import dataclasses
import json
import os
import time
from pathlib import Path

from tausample.printable import counted
from tausample.sampler.jobs import Task
from tausample.sampler.snapshot import model
from tausample.sampler.snapshot.model import Snapshot

PATIENCE = 15.0  # seconds
_PAUSE = 0.05
_CURE = "For one answer, run srun in a directory that all nodes share and you may write to."


def _remove(path: Path) -> bool:
    """Whether it was we who did."""
    try:
        path.unlink()
    except FileNotFoundError:
        return False
    return True


def _hand_in(snapshot: Snapshot, folder: Path, node: int) -> bool:
    draft, part = folder / f"{node}.draft", folder / f"{node}.json"
    try:
        draft.write_text(json.dumps(dataclasses.asdict(snapshot)))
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
    deadline = time.monotonic() + PATIENCE
    while len(snapshot.hosts) < nodes and time.monotonic() < deadline:
        time.sleep(_PAUSE)
        for part in folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                other = model.from_plain(json.loads(part.read_text()))
                if _remove(part):
                    snapshot.add(other)
                    deadline = time.monotonic() + PATIENCE


def gather(snapshot: Snapshot, task: Task) -> Snapshot | None:
    """What this node is to show, if anything."""
    folder = Path(f".tausample-stacks-{task.step}")
    try:
        folder.mkdir(0o700, exist_ok=True)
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
        part = f"{counted(len(snapshot.hosts), 'node')} of {task.nodes:,}"
        snapshot.notes.append(f"This is {part}; the others answer for themselves. {_CURE}")
    return snapshot
