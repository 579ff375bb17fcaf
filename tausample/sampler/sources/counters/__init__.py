"""--metrics under the perf backend: the counts of timers and of whole threads."""
