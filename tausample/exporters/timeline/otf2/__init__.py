"""The Open Trace Format 2, as Vampir reads it."""
