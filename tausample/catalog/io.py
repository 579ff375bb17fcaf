"""The events and losses of `--io`. The names are TAU's, but for the time in the calls."""

from tausample.catalog.events import EventKind, Form
from tausample.catalog.notes import NoteKind, loss
from tausample.text.printable import listed

READ, WRITE = "read", "write"


def _forms(of_reading: str, of_writing: str) -> list[Form]:
    """Each has a `direction`. One without a `file` is for all files together."""
    return [
        Form(name + suffix, direction=direction)
        for direction, name in ((READ, of_reading), (WRITE, of_writing))
        for suffix in ("", " <file={file}>")
    ]


BYTES = EventKind("io.bytes", "bytes", *_forms("Bytes Read", "Bytes Written"))
BANDWIDTH = EventKind(
    "io.bandwidth",
    "MB/s",
    *_forms("Read Bandwidth (MB/s)", "Write Bandwidth (MB/s)"),
    adds_up=False,
)
TIME = EventKind("io.time", "us", *_forms("Read Time (us)", "Write Time (us)"))
# What /proc/PID/io shows beyond those. A value is the growth between two readings, and not a call.
OTHER_BYTES = EventKind(
    "io.other_bytes",
    "bytes",
    Form("Other Bytes Read", direction=READ),
    Form("Other Bytes Written", direction=WRITE),
)

_NOT_BY_FILE = "I/O is one total for each process, from /proc, and not by file: without BPF that "
ATTACHED = NoteKind(
    "io.attached",
    _NOT_BY_FILE + "needs a preloaded library, which a running process cannot get. Start it with "
    "`tausample run --io`.",
)
NOT_PRELOADED = NoteKind(
    "io.not_preloaded",
    _NOT_BY_FILE + "needs a preloaded library, which --no-preload forbids. Leave out --no-preload.",
)
NOT_WRAPPED = NoteKind(
    "io.not_wrapped",
    lambda programs: (
        f"The I/O of {listed(programs)} is one total, from /proc, and not by file. Without BPF "
        "that needs the preloaded library, which does not reach a program that is static, "
        "sandboxed, or started without LD_PRELOAD."
    ),
    varying=("programs",),
)

loss("io_calls_lost", "I/O calls not counted, because a table was full: {count:,}.")
loss(
    "io_calls_skipped", "System calls that --io missed, because it was busy on that CPU: {count:,}."
)
loss(
    "io_calls_pooled",
    "I/O calls listed under their folder or as 'other files', because there were too many files to "
    "name, or a name could not be had: {count:,}. The totals are exact.",
)
loss(
    "io_calls_unseen",
    "Requests to io_uring or Linux AIO, whose bytes --io does not see: {count:,}.",
)
loss(
    "io_ends_unread",
    "Processes whose other I/O lacks their last moments, because they ended without the preloaded "
    "library's last reading, and their parent is not recorded: {count:,}.",
)
loss(
    "io_totals_unread",
    "Processes with no figure for other I/O, because /proc/PID/io cannot be read: {count:,}.",
)
