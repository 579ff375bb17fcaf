"""The notes on what the export of a timeline leaves out."""

from tausample.catalog.notes import NoteKind
from tausample.text.printable import counted

UNPAIRED = NoteKind(
    "timelines.unpaired",
    lambda count: (
        f"No arrow for {counted(count, 'send or receive', 'sends or receives')}: the other end "
        "was not traced, is not selected or is not known."
    ),
)
BACKWARD = NoteKind(
    "timelines.backward",
    lambda count: (
        f"No arrow for {counted(count, 'message')} that would point back in time: the hosts' "
        "clocks differ, or the trace lacks earlier sends."
    ),
)
NOT_FINITE = NoteKind(
    "timelines.not_finite",
    lambda count: f"Left out {counted(count, 'counter value')}: JSON has no NaN or infinity.",
)
TOO_DEEP = NoteKind(
    "timelines.too_deep",
    lambda count, depth: (
        f"Left out {counted(count, 'call or wait', 'calls or waits')} nested more than {depth} "
        "deep, which Perfetto cannot show. The formats chrome and otf2 have them."
    ),
)
NO_PEER = NoteKind(
    "timelines.no_peer",
    lambda count: f"Left out {counted(count, 'message')} whose peer is not known.",
)
