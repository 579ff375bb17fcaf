"""The presets of processors that have no table here, by libpfm4's names for their events.

Each has several forms, and the first whose names libpfm4 knows on the processor is used.
"""

from tausample.sampler.backends.metrics.presets.amd import DATA_TLB_MISSES

_ZEN_L2 = "CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS"
_ZEN_L1_DATA = "REQUESTS_TO_L2_GROUP1:RD_BLK_L:RD_BLK_X:LS_RD_BLK_C_S:CHANGE_TO_X"
_ZEN_L1_CODE = "REQUESTS_TO_L2_GROUP1:CACHEABLE_IC_READ"


def _intel_operations(**weights: int) -> str:
    """Returns the form that counts floating-point operations, from the operations of each mask.

    Intel's counters count instructions, and a fused multiply-add as two.
    """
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

FORMS: dict[str, tuple[str, ...]] = {
    "PAPI_LD_INS": ("MEM_INST_RETIRED:ALL_LOADS", "MEM_UOPS_RETIRED:ALL_LOADS"),
    "PAPI_SR_INS": ("MEM_INST_RETIRED:ALL_STORES", "MEM_UOPS_RETIRED:ALL_STORES"),
    "PAPI_RES_STL": ("RESOURCE_STALLS:ANY",),
    "PAPI_BR_CN": (
        "BR_INST_RETIRED:COND",
        "BR_INST_RETIRED:CONDITIONAL",
        "RETIRED_CONDITIONAL_BRANCH_INSTRUCTIONS",
    ),
    "PAPI_BR_MSP": (
        "BR_MISP_RETIRED:COND",
        "BR_MISP_RETIRED:CONDITIONAL",
        "RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED",
    ),
    "PAPI_L1_DCA": ("LS_DISPATCH:LD_ST_DISPATCH:STORE_DISPATCH:LD_DISPATCH",),
    "PAPI_L1_DCM": ("L1D:REPLACEMENT", _ZEN_L1_DATA),
    "PAPI_L1_ICM": ("L2_RQSTS:ALL_CODE_RD", _ZEN_L1_CODE),
    "PAPI_L1_TCM": (
        "L1D:REPLACEMENT + L2_RQSTS:ALL_CODE_RD",
        f"{_ZEN_L1_DATA} + {_ZEN_L1_CODE}",
    ),
    "PAPI_L2_DCM": (
        "LONGEST_LAT_CACHE:REFERENCE + -1*L2_RQSTS:CODE_RD_MISS",
        f"{_ZEN_L2}:LS_RD_BLK_C",
    ),
    "PAPI_L2_ICM": ("L2_RQSTS:CODE_RD_MISS", f"{_ZEN_L2}:IC_FILL_MISS"),
    "PAPI_L2_TCM": (
        "LONGEST_LAT_CACHE:REFERENCE",
        f"{_ZEN_L2}:LS_RD_BLK_C:IC_FILL_MISS",
    ),
    "PAPI_L3_TCA": ("LONGEST_LAT_CACHE:REFERENCE",),
    "PAPI_L3_TCM": ("LONGEST_LAT_CACHE:MISS",),
    "PAPI_TLB_DM": (
        "DTLB_LOAD_MISSES:MISS_CAUSES_A_WALK + DTLB_STORE_MISSES:MISS_CAUSES_A_WALK",
        DATA_TLB_MISSES,
    ),
    "PAPI_TLB_IM": (
        "ITLB_MISSES:MISS_CAUSES_A_WALK",
        "L1_ITLB_MISS_L2_ITLB_HIT + L1_ITLB_MISS_L2_ITLB_MISS:COALESCED4K:IF1G:IF2M:IF4K",
        "L1_ITLB_MISS_L2_ITLB_HIT + L1_ITLB_MISS_L2_ITLB_MISS:IF1G:IF2M:IF4K",
    ),
    "PAPI_DP_OPS": tuple(_intel_operations(**weights) for weights in (_WIDE_DOUBLE, _DOUBLE)),
    "PAPI_SP_OPS": tuple(_intel_operations(**weights) for weights in (_WIDE_SINGLE, _SINGLE)),
    "PAPI_FP_OPS": (
        *(
            _intel_operations(**weights)
            for weights in (_WIDE_DOUBLE | _WIDE_SINGLE, _DOUBLE | _SINGLE)
        ),
        "RETIRED_SSE_AVX_FLOPS:ANY",
    ),
}
