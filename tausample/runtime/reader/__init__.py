"""The collector's side of the runtime: it reads the shared memory that each process writes."""
