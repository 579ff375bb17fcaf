"""The CPU time that the perf backend cannot sample at the end of each thread, by start routine."""
