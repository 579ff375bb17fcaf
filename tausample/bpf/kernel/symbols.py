"""Turns kernel addresses into function names, so that no address leaves the BPF backend."""

import re
from pathlib import Path

import numpy as np

from tausample.backend.events import KernelFunction

KERNEL = "[kernel.kallsyms]"
_UNKNOWN = KernelFunction(None, KERNEL)
_ADDRESS_DIGITS = 16
# kallsyms gives no sizes. These end the kernel's own code, and name no function.
_END_MARKERS = {"_etext", "_einittext", "__init_end", "_end"}
# Names that a function can share its address with: a section's edge, and its name in other code.
_ALIAS = re.compile(r"__\w+_(start|end)|_s?(init)?text|__(pi|ia32)_\w+")
# Outside the kernel image the next symbol may be far away, with unnamed code in between.
_LARGEST_LOADED_FUNCTION = 64 << 10


class KernelSymbols:
    """The symbols of /proc/kallsyms, or of a `listing` in its format.

    Only the addresses are parsed at the start; a line is parsed when it is first needed.
    """

    def __init__(self, listing: bytes | None = None) -> None:
        self._text = _read_kallsyms() if listing is None else listing
        characters = np.frombuffer(self._text, np.uint8)
        starts = np.append(0, np.flatnonzero(characters == ord("\n")) + 1)[:-1]
        digits = np.zeros((len(starts), _ADDRESS_DIGITS), np.uint8)
        for place in range(_ADDRESS_DIGITS):
            digits[:, place] = characters[starts + place]
        addresses = np.frombuffer(bytes.fromhex(digits.tobytes().decode()), ">u8").astype(np.uint64)
        order = np.argsort(addresses, kind="stable")
        self._addresses, self._line_starts = addresses[order], starts[order]
        self._known: dict[int, KernelFunction] = {}  # by index, so there is one for a function

    @property
    def hidden(self) -> bool:
        """Whether every address shows as zero: without CAP_SYSLOG, or at kernel.kptr_restrict=2."""
        return not self._addresses.any()

    def function_at(self, address: int) -> KernelFunction:
        index = int(self._addresses.searchsorted(np.uint64(address), "right")) - 1
        start = int(self._addresses[index]) if index >= 0 else 0
        if not start or address - start > _LARGEST_LOADED_FUNCTION:
            return _UNKNOWN
        if index not in self._known:
            self._known[index] = self._look_up(index)
        return self._known[index]

    def _fields_at(self, start: int) -> list[str]:
        return self._text[start : self._text.index(b"\n", start)].decode(errors="replace").split()

    def _look_up(self, index: int) -> KernelFunction:
        first = int(self._addresses.searchsorted(self._addresses[index]))
        aliases = map(self._fields_at, self._line_starts[first : index + 1].tolist())
        # Among the rest the kernel lists the best name first.
        _, kind, name, *module = min(aliases, key=lambda words: bool(_ALIAS.fullmatch(words[2])))
        if kind not in "tTwW" or name in _END_MARKERS:
            return _UNKNOWN
        return KernelFunction(name, module[0] if module else KERNEL)


def _read_kallsyms() -> bytes:
    try:
        return Path("/proc/kallsyms").read_bytes()
    except OSError:
        return b""
