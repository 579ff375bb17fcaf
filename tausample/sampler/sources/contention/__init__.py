"""Finds what took the CPUs for which the job waited, through /proc, under any backend."""
