"""The profiled processes: their threads, mappings and mapped files."""
