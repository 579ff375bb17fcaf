"""The BPF backend's part of `--io`."""
