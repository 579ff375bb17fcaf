"""The runtime's part of --metrics under the perf backend: each thread reads its own counters."""

# The feature's letter, TS_COUNTERS in layout.h. It is the kind of the arena's section.
LETTER = "c"
