"""PAPI's presets, as sums of perf's generic events or of libpfm4's native ones.

Each has its meaning, and then its forms. The first whose names are all known on this processor is
used. A generic event stands only where the kernel gives it the same meaning on every processor.
"""

_ZEN_L2 = "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS"
_ZEN_L1_DATA = "REQUESTS_TO_L2_GROUP1:RD_BLK_L:RD_BLK_X:LS_RD_BLK_C_S:CHANGE_TO_X"
_ZEN_L1_CODE = "REQUESTS_TO_L2_GROUP1:CACHEABLE_IC_READ"
_ZEN_RELOADS = ":".join(
    f"TLB_RELOAD_{page}_{outcome}"
    for page in ("1G_L2", "2M_L2", "4K_L2", "COALESCED_PAGE")
    for outcome in ("HIT", "MISS")
)


def _intel_operations(**weights: int) -> str:
    """The counters count instructions, and a fused multiply-add as two."""
    groups: dict[int, list[str]] = {}
    for mask, weight in weights.items():
        groups.setdefault(weight, []).append(mask.removeprefix("V"))
    return " + ".join(f"{n}*FP_ARITH_INST_RETIRED:{':'.join(masks)}" for n, masks in groups.items())


_DOUBLE = {"SCALAR_DOUBLE": 1, "V128B_PACKED_DOUBLE": 2, "V256B_PACKED_DOUBLE": 4}
_SINGLE = {"SCALAR_SINGLE": 1, "V128B_PACKED_SINGLE": 4, "V256B_PACKED_SINGLE": 8}
_WIDE_DOUBLE, _WIDE_SINGLE = (
    _DOUBLE | {"V512B_PACKED_DOUBLE": 8},
    _SINGLE | {"V512B_PACKED_SINGLE": 16},
)

PRESETS: dict[str, tuple[str, ...]] = {
    "PAPI_TOT_CYC": ("cycles", "cycles"),
    "PAPI_REF_CYC": ("cycles at the nominal rate", "ref-cycles"),
    "PAPI_TOT_INS": ("instructions", "instructions"),
    "PAPI_LD_INS": ("loads", "MEM_INST_RETIRED:ALL_LOADS", "MEM_UOPS_RETIRED:ALL_LOADS"),
    "PAPI_SR_INS": ("stores", "MEM_INST_RETIRED:ALL_STORES", "MEM_UOPS_RETIRED:ALL_STORES"),
    "PAPI_RES_STL": ("cycles stalled on a resource", "RESOURCE_STALLS:ANY"),
    "PAPI_BR_INS": ("branches", "branches"),
    "PAPI_BR_CN": (
        "conditional branches",
        *("BR_INST_RETIRED:COND", "BR_INST_RETIRED:CONDITIONAL"),
        "RETIRED_CONDITIONAL_BRANCH_INSTRUCTIONS",
    ),
    "PAPI_BR_MSP": (
        "mispredicted branches",
        *("BR_MISP_RETIRED:COND", "BR_MISP_RETIRED:CONDITIONAL"),
        "RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED",
    ),
    "PAPI_L1_DCA": ("L1 data accesses", "LS_DISPATCH:LD_ST_DISPATCH:STORE_DISPATCH:LD_DISPATCH"),
    "PAPI_L1_DCM": ("L1 data misses", "L1D:REPLACEMENT", _ZEN_L1_DATA),
    "PAPI_L1_ICM": ("L1 instruction misses", "L2_RQSTS:ALL_CODE_RD", _ZEN_L1_CODE),
    "PAPI_L1_TCM": (
        "L1 misses",
        "L1D:REPLACEMENT + L2_RQSTS:ALL_CODE_RD",
        f"{_ZEN_L1_DATA} + {_ZEN_L1_CODE}",
    ),
    "PAPI_L2_DCM": (
        "L2 data misses",
        "LONGEST_LAT_CACHE:REFERENCE + -1*L2_RQSTS:CODE_RD_MISS",
        f"{_ZEN_L2}:LS_RD_BLK_C",
    ),
    "PAPI_L2_ICM": ("L2 instruction misses", "L2_RQSTS:CODE_RD_MISS", f"{_ZEN_L2}:IC_FILL_MISS"),
    "PAPI_L2_TCM": (
        "L2 misses",
        "LONGEST_LAT_CACHE:REFERENCE",
        f"{_ZEN_L2}:LS_RD_BLK_C:IC_FILL_MISS",
    ),
    "PAPI_L3_TCA": ("L3 accesses", "LONGEST_LAT_CACHE:REFERENCE"),
    "PAPI_L3_TCM": ("L3 misses", "LONGEST_LAT_CACHE:MISS"),
    "PAPI_TLB_DM": (
        "data TLB misses",
        "DTLB_LOAD_MISSES:MISS_CAUSES_A_WALK + DTLB_STORE_MISSES:MISS_CAUSES_A_WALK",
        f"L1_DTLB_MISS:{_ZEN_RELOADS}",
    ),
    "PAPI_TLB_IM": (
        "instruction TLB misses",
        "ITLB_MISSES:MISS_CAUSES_A_WALK",
        "L1_ITLB_MISS_L2_ITLB_HIT + L1_ITLB_MISS_L2_ITLB_MISS:COALESCED4K:IF1G:IF2M:IF4K",
        "L1_ITLB_MISS_L2_ITLB_HIT + L1_ITLB_MISS_L2_ITLB_MISS:IF1G:IF2M:IF4K",
    ),
    "PAPI_DP_OPS": (
        "double-precision operations",
        *(_intel_operations(**weights) for weights in (_WIDE_DOUBLE, _DOUBLE)),
    ),
    "PAPI_SP_OPS": (
        "single-precision operations",
        *(_intel_operations(**weights) for weights in (_WIDE_SINGLE, _SINGLE)),
    ),
    "PAPI_FP_OPS": (
        "floating-point operations",
        *(
            _intel_operations(**weights)
            for weights in (_WIDE_DOUBLE | _WIDE_SINGLE, _DOUBLE | _SINGLE)
        ),
        "RETIRED_SSE_AVX_FLOPS:ANY",
    ),
}
