"""`--trace`: single events from BPF and from the runtime."""
