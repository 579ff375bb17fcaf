"""The presets of one family of processors."""

from typing import NamedTuple


class Table(NamedTuple):
    """The events that a family's presets use, and each preset as a sum like `A + -1*B`."""

    codes: dict[str, int]  # perf's raw code, by libpfm4's name for the event
    forms: dict[str, str]
