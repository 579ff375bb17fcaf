"""Where batches of events come from: the choice of a backend, and the `perf` backend."""
