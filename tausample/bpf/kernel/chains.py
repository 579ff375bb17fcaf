"""Turns the kernel's stacks into numbered lists of function names.

BPF identifies a stack by a hash of its addresses, which would give those addresses away. So stacks
get new numbers before they leave the backend.
"""

import re

import numpy as np

from tausample.backend.events import KernelFunction
from tausample.bpf.kernel.symbols import KERNEL, KernelSymbols
from tausample.columns.tables import Array

# The kernel's ways into a probe: the breakpoint, the step after it, and the fast path for nops;
# and into a program on a tracepoint or software event.
_PROBE_HANDLER = re.compile(
    r"(asm_)?exc_(int3|debug)|noist_exc_debug|\w*uprobe_notify\w*|\w*sys_uprobe"
    r"|bpf_trace_run\d+|trace_call_bpf\w*|perf_syscall_(enter|exit)|perf_trace_\w+|_*perf_sw_event"
)
_WITHHELD = KernelFunction("[kernel code]", KERNEL)
IN_A_PROBE = 1  # the number of every stack that is the handling of a probe


class KernelChains:
    """The kernel stacks seen so far. Stacks with the same names share a number."""

    def __init__(self, symbols: KernelSymbols, shows_names: bool) -> None:
        self._symbols, self._shows_names = symbols, shows_names
        self._by_hash: dict[int, int] = {}
        self._by_names: dict[tuple[KernelFunction, ...], int] = {}
        self._new: dict[int, tuple[KernelFunction, ...]] = {}

    def learn(self, chain_hash: int, frames: list[int]) -> None:
        """Takes in a stack that BPF has sent, innermost frame first."""
        # All but the first are return addresses, which can lie just past their function.
        addresses = [frames[0], *(address - 1 for address in frames[1:])]
        functions = tuple(map(self._symbols.function_at, addresses))
        if any(_PROBE_HANDLER.fullmatch(function.name or "") for function in functions):
            self._by_hash[chain_hash] = IN_A_PROBE
            return
        functions = functions if self._shows_names else (_WITHHELD,)
        if functions not in self._by_names:
            number = self._by_names[functions] = IN_A_PROBE + 1 + len(self._by_names)
            self._new[number] = functions
        self._by_hash[chain_hash] = self._by_names[functions]

    def number_of(self, chain_hash: int) -> int:
        """Returns the number for one of BPF's hashes; 0 if it is unknown."""
        return self._by_hash.get(chain_hash, 0)

    def numbers_of(self, hashes: Array) -> Array:
        numbers, rows = np.zeros(len(hashes), np.uint64), np.flatnonzero(hashes)
        numbers[rows] = list(map(self.number_of, hashes[rows].tolist()))
        return numbers

    def take_new(self) -> dict[int, tuple[KernelFunction, ...]]:
        """Returns the stacks that have got a number since the last call."""
        new, self._new = self._new, {}
        return new
