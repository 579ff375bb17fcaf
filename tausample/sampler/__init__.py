"""The collector: it launches or attaches, and turns a backend's events into a recording."""
