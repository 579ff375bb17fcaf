"""The `perf` backend, which needs no privilege."""
