"""The kinds of events and notes that a recording can hold, and the words for them.

`events` and `notes` have the types. Every other module is a topic, which declares its own kinds.
Topics are found by listing this folder, so a new one edits no other file. Keep them free of numpy:
a rank imports some as it starts.
"""

import functools
import importlib


@functools.cache
def load_topics() -> None:
    """Imports every topic, so that all kinds are declared."""
    import pkgutil

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
