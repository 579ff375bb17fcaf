"""Notes on what is missing from a snapshot of stacks."""

from collections.abc import Sequence
from typing import Any

from tausample.catalog.notes import Note, NoteKind
from tausample.text.printable import counted, listed


def _only_states(processes: Sequence[str]) -> str:
    return (
        f"Only the states of {listed(processes)} are known: they are another user's, or "
        "privileged. Run tausample as their owner or with sudo."
    )


def _some_nodes(count: int, total: int) -> str:
    return (
        f"This is {counted(count, 'node')} of {total:,}; the others answer for themselves. "
        "For one answer, run srun in a directory that all nodes share and you may write to."
    )


def _in_file(path: str, note: dict[str, Any]) -> str:
    return f"{path}: {Note(**note)}."


ONLY_STATES = NoteKind("snapshot.only_states", _only_states)
SOME_NODES = NoteKind("snapshot.some_nodes", _some_nodes)
# A binary's problem, as a dict of that note's fields.
IN_FILE = NoteKind("snapshot.in_file", _in_file)
PTRACE_SCOPE = NoteKind(
    "snapshot.ptrace_scope",
    "Sleeping threads have no stacks, because kernel.yama.ptrace_scope is {scope}. Run with sudo, "
    "or have the program call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY).",
)
MEMORY_UNREADABLE = NoteKind(
    "snapshot.memory_unreadable",
    "Sleeping threads have no stacks, because their memory is closed to you. Run with sudo.",
)
NO_PYTHON_FRAMES = NoteKind(
    "snapshot.no_python_frames",
    "Running threads have no Python frames, because their memory is closed to you. Run with sudo.",
)
NO_BACKEND = NoteKind("snapshot.no_backend", "Running threads have no stacks. {error}")
NO_SAMPLE = NoteKind(
    "snapshot.no_sample",
    "A running thread gave no sample: it had no CPU, or stayed in the kernel, where only the bpf "
    "backend samples. Try again, with sudo if you can.",
)
