"""The notes, losses and stand-in names of Python frames."""

from tausample.catalog.notes import NoteKind, loss

# What a frame is called when its code object's description was lost, or there are too many lines.
UNKNOWN_CODE, OTHER_CODE = "[unknown Python code]", "[other Python code]"
# What stands for frames that the perf backend's readings have not met, or that BPF has not walked.
UNKNOWN_FRAMES = "[unknown Python frames]"
# The call site of the MPI_Finalize that mpi4py calls once the script has ended.
AT_EXIT = "[Python's exit]"

_NO_FRAMES = "No Python frames for {path}, only the interpreter's native ones: "
UNKNOWN_VERSION = NoteKind(
    "python.unknown_version",
    _NO_FRAMES + "it is {version}. They are read in the releases of CPython 3.9 to 3.14.",
)
UNKNOWN_BUILD = NoteKind(
    "python.unknown_build",
    _NO_FRAMES + "its objects are not laid out as in an ordinary build of {version}.",
)
STRIPPED = NoteKind(
    "python.stripped",
    _NO_FRAMES + "it has Python linked in, without its symbols. Do not strip it, or link it with "
    "-Wl,--export-dynamic.",
)
_NOT_READ = "Some processes have no Python frames, only the interpreter's native ones: "
CLOSED = NoteKind(
    "python.closed",
    _NOT_READ + "the kernel keeps their memory closed, as it does for one that is not dumpable, or "
    "at kernel.yama.ptrace_scope 2. Use the bpf backend, with sudo or through the daemon.",
)
CLOSED_BY_YAMA = NoteKind(
    "python.closed_by_yama",
    _NOT_READ + "kernel.yama.ptrace_scope is 1, so only an ancestor may read them. Start them with "
    "`tausample run` in front of the whole command, or use the bpf backend.",
)
NO_READER = NoteKind(
    "python.no_reader",
    _NOT_READ + "their reader could not start ({error}). Raise ulimit -u and ulimit -n.",
)
MANY_UNKNOWN = NoteKind(
    "python.many_unknown",
    "{share:.0%} of the samples in Python lack some of their Python frames, which no reading from "
    f"outside has met. They show {UNKNOWN_FRAMES}. The bpf backend has every frame.",
)

loss(
    "python_walks_dropped",
    "Python stacks left out, because they were unreadable or did not hold together: {count:,}.",
)
loss(
    "python_twins_refused",
    "Waits and crashes have no Python frames: the kernel did not load the BPF programs for them.",
)
loss(
    "python_code_unknown",
    "Stacks with a Python function whose name was unreadable or lost: {count:,}. It is shown as "
    f"{UNKNOWN_CODE}.",
)
loss(
    "python_lines_merged",
    "Python lines beyond the number that a recording names: {count:,}. They are shown as "
    f"{OTHER_CODE}.",
)
loss(
    "python_call_sites_lost",
    "MPI calls and allocations that have no Python line, because their frames were unreadable or "
    "the process has run too much distinct code: {count:,}.",
)
