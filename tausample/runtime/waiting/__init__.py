"""The runtime's part of measuring waiting in MPI: totals by size, and a log of collectives."""

# The feature's letter, TS_WAITING in layout.h. It is the kind of the arena's section; its code is
# the kind of the feature's rows.
LETTER = "w"
