"""What the collector asks of a backend, and the events that every backend gives it."""
