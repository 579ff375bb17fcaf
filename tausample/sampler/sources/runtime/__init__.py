"""The timers and events that the runtime measures inside each process."""
