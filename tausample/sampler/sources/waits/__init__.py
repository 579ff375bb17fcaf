"""The perf backend's waits: their sums from its context switches, and the stacks of long ones."""
