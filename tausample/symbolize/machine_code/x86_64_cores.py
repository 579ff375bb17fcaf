"""What x86-64 cores can do.

The costs are near those of LLVM's models of Zen 3 and Ice Lake. AMD's forwarding and one core's
bandwidths were measured on Zen 3, and the other bandwidths are rough figures for servers.
"""

from tausample.instructions import Core, Cost, Kind
from tausample.pieces import Processor

_SSE_BYTES = 16
# Compilers keep to this size even where there is AVX-512.
_AVX_BYTES = 32
_AMD_VENDORS = ("AuthenticAMD", "HygonGenuine")

_SHARED = {
    Kind.LINEAR: Cost("integer", 0.25, 1),
    Kind.INTEGER: Cost("integer", 0.25, 1),
    Kind.INTEGER_MULTIPLY: Cost("integer multiplier", 1, 3),
    Kind.INTEGER_DIVIDE: Cost("integer divider", 8, 14),
    Kind.PACKED_INTEGER: Cost("vector", 0.33, 1),
    Kind.PERMUTE: Cost("vector", 0.5, 1),
    Kind.BRANCH: Cost("branch", 0.5, 0),
    Kind.JUMP: Cost("branch", 1, 0),
    Kind.CALL: Cost("branch", 2, 0),
    Kind.RETURN: Cost("branch", 2, 0),
}
_AMD = Core(
    width=6,
    scheduler_size=64,
    costs=_SHARED
    | {
        Kind.ADD: Cost("adder", 0.5, 3),
        Kind.MULTIPLY: Cost("multiplier", 0.5, 3),
        Kind.FUSED: Cost("multiplier", 0.5, 4),
        Kind.DIVIDE: Cost("divider", 4.5, 13),
        Kind.ROOT: Cost("divider", 8.5, 21),
        Kind.EXTREME: Cost("multiplier", 0.5, 1),
        Kind.COMPARE: Cost("multiplier", 1, 4),
        Kind.CONVERT: Cost("adder", 1, 4),
    },
    load=(0.33, 0.5),
    store=(0.5, 1),
    forwarding=(4, 9),
    divider_bytes=_AVX_BYTES,
    vector_bytes=_AVX_BYTES,
    baseline_bytes=_SSE_BYTES,
    can_fuse=True,
    cache_bandwidth=24,
    memory_bandwidth=(10, 2),
    shared_bandwidth=40,
)
_INTEL = _AMD._replace(
    width=5,
    scheduler_size=97,
    costs=_SHARED
    | dict.fromkeys((Kind.ADD, Kind.MULTIPLY, Kind.FUSED, Kind.EXTREME), Cost("float", 0.5, 4))
    | {
        Kind.DIVIDE: Cost("divider", 4, 14),
        Kind.ROOT: Cost("divider", 6, 18),
        Kind.COMPARE: Cost("float", 1, 3),
        Kind.CONVERT: Cost("float", 1, 5),
    },
    load=(0.5, 0.5),
    store=(1, 1),
    forwarding=(5, 5),
    divider_bytes=_SSE_BYTES,
    cache_bandwidth=10,
    memory_bandwidth=(6, 2),
)


def core_of(processor: Processor) -> Core:
    core = _AMD if processor.vendor in _AMD_VENDORS else _INTEL
    has_avx2 = "avx2" in processor.features
    return core._replace(
        vector_bytes=_AVX_BYTES if has_avx2 else _SSE_BYTES, can_fuse="fma" in processor.features
    )
