"""The functions of OpenMP's runtimes that uprobes time, where the preloaded runtime cannot."""

import functools
import re

from tausample.sampler.selection import code_loading
from tausample.symbolize.binary import Binary
from tausample.symbolize.elf.symbols import Symbol

# The timers have the names and the group that runtime/openmp/openmp.c gives them.
REGION, BARRIER, TAU_GROUP = "OpenMP_Parallel_Region", "OpenMP_Sync_Region_Barrier", "TAU_OPENMP"
_GCC_REGION = re.compile(r"GOMP_parallel(_sections|_reductions|_loop_\w+(?<!_start))?")
_GCC_BARRIER = re.compile(r"GOMP_(barrier|loop_end|sections_end)(_cancel)?")
_LLVM_REGION, _LLVM_BARRIER = "__kmpc_fork_call", "__kmpc_barrier"
SIGNS = (b"GOMP_parallel", b"__kmpc_fork_call")


@functools.lru_cache(256)
def functions_of(binary: Binary) -> dict[Symbol, str]:
    """Returns the entry functions, each with its timer's name; none unless it is a runtime."""
    if not code_loading.mentions(binary, SIGNS):
        return {}
    symbols = binary.symbols.containing("GOMP_") + binary.symbols.containing("__kmpc_")
    # LLVM's runtime has GCC's entries too. Its GOMP_barrier only calls __kmpc_barrier.
    is_llvms = any(symbol.name == _LLVM_REGION for symbol in symbols)
    found: dict[int, tuple[Symbol, str]] = {}
    for symbol in symbols:
        if symbol.name == _LLVM_REGION or _GCC_REGION.fullmatch(symbol.name):
            found[symbol.address] = symbol, REGION
        elif symbol.name == _LLVM_BARRIER or (_GCC_BARRIER.fullmatch(symbol.name) and not is_llvms):
            found[symbol.address] = symbol, BARRIER
    return dict(found.values())


def has_tool_interface(binary: Binary) -> bool:
    """Whether a runtime looks for an OMPT tool, as LLVM's and Intel's do even when linked in."""
    return any(symbol.name == _LLVM_REGION for symbol in functions_of(binary))


def takes_body_first(symbol: Symbol) -> bool:
    """Whether its first argument is the function that the compiler has made of the region."""
    return bool(_GCC_REGION.fullmatch(symbol.name))


def is_inner_function(name: str | None) -> bool:
    """Whether a function that an entry jumps to is the runtime's own. Distributions strip those."""
    return not name or name.lower().startswith(("gomp_", "__kmp"))
