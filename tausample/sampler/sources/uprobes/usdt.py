"""`--usdt [MODULE:]PROVIDER:NAME`: the markers that it means, and the values that they give."""

import fnmatch
from collections.abc import Iterable

import numpy as np

from tausample.bpf.layouts import SiteFlag
from tausample.catalog.notes import Note
from tausample.catalog.uprobes import NO_MARKER
from tausample.columns.tables import Array
from tausample.errors import TausampleError
from tausample.linux import x86_64
from tausample.sampler.selection.probe_plan import Site
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf import markers
from tausample.symbolize.elf.markers import Argument, Marker
from tausample.text.module_names import names_module


class MarkerPattern:
    """One argument of --usdt. Each of its parts may have wildcards."""

    def __init__(self, text: str) -> None:
        self.text, parts = text, text.rsplit(":", 2)
        self._module, self._provider, self._name = ["*"] * (3 - len(parts)) + parts
        if not all(parts):
            raise TausampleError(
                f"--usdt '{text}' has an empty part.", "Write PROVIDER:NAME, as in 'libc:*'."
            )

    def select(self, binary: Binary) -> list[Marker]:
        """Returns the markers in a binary that match."""
        # Headers write a dash in a marker's name as two underscores.
        name = self._name.replace("-", "__")
        return [
            marker
            for marker in (
                markers.markers_in(binary.elf) if names_module(self._module, binary.path) else ()
            )
            if fnmatch.fnmatchcase(marker.provider, self._provider)
            and any(fnmatch.fnmatchcase(marker.name, each) for each in (self._name, name))
        ]

    def no_match(self, binaries: Iterable[Binary]) -> Note:
        """Returns the note that nothing has matched, with the markers that there are."""
        known = {
            f"{m.provider}:{m.name}": None for b in binaries for m in markers.markers_in(b.elf)
        }
        return NO_MARKER(pattern=self.text, markers=list(known))


def readable_argument(marker: Marker) -> Argument | None:
    """Returns a marker's first argument; None if it has none that BPF can read."""
    argument = markers.parse_argument(marker.first_argument)
    is_unreadable = argument and (
        (argument.register and x86_64.saved_register(argument.register) is None)
        or (argument.kind == "f" and (argument.size < 4 or not argument.register))
    )
    return None if is_unreadable else argument


def site_for(argument: Argument | None) -> Site:
    """Returns the probe point for a marker with this argument."""
    site = Site(0, SiteFlag.MARKS)
    if argument and argument.register:
        site.operand = x86_64.saved_register(argument.register) or 0
    if argument and argument.is_in_memory:
        site.flags |= SiteFlag.READS_MEMORY
        site.bytes_before, site.bytes_after = argument.constant % (1 << 32), argument.size
    return site


def values_of(argument: Argument | None, words: Array) -> Array:
    """Returns the values in the words that BPF has read. With no readable argument, each is 1."""
    if argument is None or argument.register is None:
        return np.full(len(words), float(argument.constant if argument else 1))
    low_bytes = words.astype(f"u{argument.size}")
    return low_bytes.view(f"{argument.kind}{argument.size}").astype(np.float64)
