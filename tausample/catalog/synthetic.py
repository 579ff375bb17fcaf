"""The note that marks a recording which the benchmarks have made up from a smaller one."""

from tausample.catalog.notes import NoteKind

SYNTHETIC = NoteKind(
    "recording.synthetic",
    "This recording is synthetic: its {ranks:,} ranks were made by varying {real_ranks} real ones.",
)
