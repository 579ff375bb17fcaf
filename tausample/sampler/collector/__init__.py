"""The collector drains a backend, drives the sources, and writes time slices."""
