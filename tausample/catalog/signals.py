"""TAU's event for a fatal signal."""

from tausample.catalog.events import EventKind

# `meaning` is as strsignal() has it.
FATAL_SIGNAL = EventKind("signal", "", "TAU_SIGNAL ({meaning})", adds_up=False)
