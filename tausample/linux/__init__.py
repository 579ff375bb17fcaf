"""Linux interfaces that several layers need."""
