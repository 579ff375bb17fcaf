"""Text for the terminal: the renderer of sections, and the output of `compare`."""
