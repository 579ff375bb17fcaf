"""Notes on the choice of a backend, and on what a backend could not set up."""

from collections.abc import Sequence
from typing import Any

from tausample.catalog.notes import NoteKind
from tausample.text.printable import listed

# What the perf backend's lack of uprobes means for an option, by the option's flag.
_WITHOUT_UPROBES = {
    "--probe": "--probe times nothing",
    "--usdt": "--usdt records nothing",
    "--select-file": "the select file only filters the program's own timers",
}


def _perf_backend(affected: Sequence[str], reason: str) -> str:
    effects = " and ".join(_WITHOUT_UPROBES[flag] for flag in affected)
    return f"No kernel frames and no uprobes{f', so {effects}' if effects else ''}. {reason}"


def protocol_mismatch(
    *,
    client_protocol: int,
    daemon_protocol: int | None,
    daemon_version: str | None,
    daemon_command: str | None,
) -> tuple[str, str]:
    """Returns the message and the hint for a daemon that speaks another protocol.

    None stands for what could not be found out about the daemon.
    """
    theirs = "an older protocol" if daemon_protocol is None else f"protocol {daemon_protocol}"
    message = f"The daemon speaks {theirs}, and this tausample speaks protocol {client_protocol}."
    version = f"version {daemon_version}" if daemon_version else "it does not tell its version"
    if daemon_command:
        return message, f"To use the daemon, run its own tausample: {daemon_command} ({version})."
    return message, f"Ask the administrator where the daemon's own tausample is ({version})."


def _daemon_mismatch(affected: Sequence[str], **daemon: Any) -> str:
    return _perf_backend(affected, " ".join(protocol_mismatch(**daemon)))


# The first three are the advice of a recording by the perf backend. `affected` lists flags.
PERF_CHOSEN = NoteKind(
    "backends.perf_chosen", lambda affected: _perf_backend(affected, "The bpf backend has them.")
)
PERF_FALLBACK = NoteKind(
    "backends.perf_fallback",
    lambda affected, message, hint: _perf_backend(affected, f"{message} {hint}".strip()),
)
DAEMON_MISMATCH = NoteKind("backends.daemon_mismatch", _daemon_mismatch)

KERNEL_FRAMES_WITHHELD = NoteKind(
    "backends.kernel_frames_withheld",
    "The daemon's policy withholds kernel frames, so their time is under [kernel code].",
)
AMBIGUOUS_KERNEL_FUNCTIONS = NoteKind(
    "backends.ambiguous_kernel_functions",
    lambda functions: f"Not timed, because several functions share the name: {listed(functions)}.",
)
REFUSED_KERNEL_FUNCTIONS = NoteKind(
    "backends.refused_kernel_functions",
    lambda functions: f"The kernel will not probe {listed(functions)}.",
)
