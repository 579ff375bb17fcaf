"""The presets of Intel's processors from Ice Lake on. They count what PAPI's do."""

import re

from tausample.sampler.backends.metrics.presets.table import Table

_ARITHMETIC, _HALF = "FP_ARITH_INST_RETIRED", "FP_ARITH_INST_RETIRED2"
_EVENT_NUMBERS = {_ARITHMETIC: 0xC7, _HALF: 0xCF}
# The kinds of arithmetic instruction: each one's unit mask, and its operations. The processor
# itself counts a fused multiply-add twice.
_DOUBLES = {
    "SCALAR_DOUBLE": (0x01, 1),
    "128B_PACKED_DOUBLE": (0x04, 2),
    "256B_PACKED_DOUBLE": (0x10, 4),
    "512B_PACKED_DOUBLE": (0x40, 8),
}
_SINGLES = {
    "SCALAR_SINGLE": (0x02, 1),
    "128B_PACKED_SINGLE": (0x08, 4),
    "256B_PACKED_SINGLE": (0x20, 8),
    "512B_PACKED_SINGLE": (0x80, 16),
}
_HALVES = {
    "SCALAR_HALF": (0x01, 1),
    "128B_PACKED_HALF": (0x04, 8),
    "256B_PACKED_HALF": (0x08, 16),
    "512B_PACKED_HALF": (0x10, 32),
}
_Kinds = dict[str, tuple[int, int]]


def _instructions(kinds: _Kinds) -> str:
    """Returns the name of one event that counts all these kinds."""
    return ":".join([_HALF if kinds.keys() <= _HALVES.keys() else _ARITHMETIC, *kinds])


def _vectors(kinds: _Kinds) -> str:
    return _instructions({name: each for name, each in kinds.items() if "PACKED" in name})


def _operations(kinds: _Kinds) -> str:
    """Returns the form for operations. Kinds with equally many share a counter."""
    by_weight: dict[int, _Kinds] = {}
    for name, (mask, weight) in kinds.items():
        by_weight.setdefault(weight, {})[name] = mask, weight
    return " + ".join(f"{weight}*{_instructions(same)}" for weight, same in by_weight.items())


def _arithmetic_codes(forms: dict[str, str]) -> dict[str, int]:
    """Returns the codes of the arithmetic events in these forms, whose unit masks add up."""
    masks = {name: mask for name, (mask, _) in (_DOUBLES | _SINGLES | _HALVES).items()}
    masks["SCALAR"] = 0x03  # of half precision, with the complex instructions
    codes = {}
    for name in re.findall(rf"{_ARITHMETIC}[\w:]+", " ".join(forms.values())):
        event, *kinds = name.split(":")
        codes[name] = sum(masks[kind] for kind in kinds) << 8 | _EVENT_NUMBERS[event]
    return codes


_COMMON_CODES = {
    "BR_INST_RETIRED:ALL_BRANCHES": 0x00C4,
    "BR_INST_RETIRED:COND": 0x11C4,
    "BR_INST_RETIRED:COND_TAKEN": 0x01C4,
    "BR_INST_RETIRED:COND_NTAKEN": 0x10C4,
    "BR_MISP_RETIRED:COND": 0x11C5,
    "L1D:REPLACEMENT": 0x0151,
    "L2_RQSTS:ALL_CODE_RD": 0xE424,
    "L2_RQSTS:ALL_DEMAND_DATA_RD": 0xE124,
    "L2_RQSTS:CODE_RD_HIT": 0xC424,
    "L2_RQSTS:CODE_RD_MISS": 0x2424,
    "L2_RQSTS:DEMAND_DATA_RD_MISS": 0x2124,
    "MEM_INST_RETIRED:ALL_LOADS": 0x81D0,
    "MEM_INST_RETIRED:ALL_STORES": 0x82D0,
    "MEM_LOAD_RETIRED:L3_MISS": 0x20D1,
    "ix86arch::LLC_REFERENCES": 0x4F2E,
    "ix86arch::LLC_MISSES": 0x412E,
}
_COMMON_FORMS = {
    "PAPI_LD_INS": "MEM_INST_RETIRED:ALL_LOADS",
    "PAPI_SR_INS": "MEM_INST_RETIRED:ALL_STORES",
    "PAPI_LST_INS": "MEM_INST_RETIRED:ALL_LOADS + MEM_INST_RETIRED:ALL_STORES",
    "PAPI_BR_CN": "BR_INST_RETIRED:COND",
    "PAPI_BR_UCN": "BR_INST_RETIRED:ALL_BRANCHES + -1*BR_INST_RETIRED:COND",
    "PAPI_BR_TKN": "BR_INST_RETIRED:COND_TAKEN",
    "PAPI_BR_NTK": "BR_INST_RETIRED:COND_NTAKEN",
    "PAPI_BR_MSP": "BR_MISP_RETIRED:COND",
    "PAPI_BR_PRC": "BR_INST_RETIRED:COND + -1*BR_MISP_RETIRED:COND",
    "PAPI_L1_DCM": "L1D:REPLACEMENT",
    "PAPI_L1_ICM": "L2_RQSTS:ALL_CODE_RD",
    "PAPI_L1_TCM": "L1D:REPLACEMENT + L2_RQSTS:ALL_CODE_RD",
    "PAPI_L2_DCR": "L2_RQSTS:ALL_DEMAND_DATA_RD",
    "PAPI_L2_LDM": "L2_RQSTS:DEMAND_DATA_RD_MISS",
    "PAPI_L2_ICA": "L2_RQSTS:ALL_CODE_RD",
    "PAPI_L2_ICR": "L2_RQSTS:ALL_CODE_RD",
    "PAPI_L2_ICH": "L2_RQSTS:CODE_RD_HIT",
    "PAPI_L2_ICM": "L2_RQSTS:CODE_RD_MISS",
    "PAPI_L2_TCR": "L2_RQSTS:ALL_DEMAND_DATA_RD + L2_RQSTS:ALL_CODE_RD",
    "PAPI_L2_TCM": "ix86arch::LLC_REFERENCES",
    "PAPI_L3_DCR": "OFFCORE_REQUESTS:DEMAND_DATA_RD",
    "PAPI_L3_LDM": "MEM_LOAD_RETIRED:L3_MISS",
    "PAPI_L3_ICA": "L2_RQSTS:CODE_RD_MISS",
    "PAPI_L3_ICR": "L2_RQSTS:CODE_RD_MISS",
    "PAPI_L3_TCA": "ix86arch::LLC_REFERENCES",
    "PAPI_L3_TCM": "ix86arch::LLC_MISSES",
    "PAPI_DP_OPS": _operations(_DOUBLES),
    "PAPI_SP_OPS": _operations(_SINGLES),
    # After Ice Lake PAPI has none. This stays the sum of the two above, without half precision.
    "PAPI_FP_OPS": _operations(_DOUBLES | _SINGLES),
}
_ICE_LAKE_FORMS = _COMMON_FORMS | {
    "PAPI_L2_DCA": "L2_RQSTS:ALL_DEMAND_REFERENCES",
    "PAPI_L2_DCM": "ix86arch::LLC_REFERENCES + -1*L2_RQSTS:CODE_RD_MISS",
    "PAPI_L2_TCA": "L2_RQSTS:ALL_DEMAND_REFERENCES + L2_RQSTS:ALL_CODE_RD",
    "PAPI_L3_DCA": "ix86arch::LLC_REFERENCES + -1*L2_RQSTS:CODE_RD_MISS",
    "PAPI_CA_SHR": "OFFCORE_REQUESTS:ALL_DATA_RD",
    "PAPI_FP_INS": _instructions(_DOUBLES | _SINGLES),
    "PAPI_VEC_INS": _vectors(_DOUBLES | _SINGLES),
    # Here PAPI counts scalar instructions too.
    "PAPI_VEC_DP": _instructions(_DOUBLES),
    "PAPI_VEC_SP": _instructions(_SINGLES),
}
_SAPPHIRE_RAPIDS_FORMS = _COMMON_FORMS | {
    "PAPI_L2_DCA": "L1D:REPLACEMENT",
    "PAPI_L2_DCM": "OFFCORE_REQUESTS:DATA_RD",
    "PAPI_L2_TCA": "L1D:REPLACEMENT + L2_RQSTS:ALL_CODE_RD",
    "PAPI_L3_DCA": "OFFCORE_REQUESTS:DATA_RD",
    "PAPI_CA_SHR": "OFFCORE_REQUESTS:DATA_RD",
    "PAPI_HP_OPS": _operations(_HALVES),
    "PAPI_FP_INS": f"{_instructions(_DOUBLES | _SINGLES)} + {_HALF}:SCALAR + {_vectors(_HALVES)}",
    "PAPI_VEC_INS": f"{_vectors(_DOUBLES | _SINGLES)} + {_vectors(_HALVES)}",
    "PAPI_VEC_DP": _vectors(_DOUBLES),
    "PAPI_VEC_SP": _vectors(_SINGLES),
    "PAPI_VEC_HP": _vectors(_HALVES),
}

ICE_LAKE = Table(
    codes={
        **_COMMON_CODES,
        **_arithmetic_codes(_ICE_LAKE_FORMS),
        "L2_RQSTS:ALL_DEMAND_REFERENCES": 0xE724,
        "OFFCORE_REQUESTS:ALL_DATA_RD": 0x08B0,
        "OFFCORE_REQUESTS:DEMAND_DATA_RD": 0x01B0,
    },
    forms=_ICE_LAKE_FORMS,
)
# Emerald Rapids and Granite Rapids have the same.
SAPPHIRE_RAPIDS = Table(
    codes={
        **_COMMON_CODES,
        **_arithmetic_codes(_SAPPHIRE_RAPIDS_FORMS),
        "OFFCORE_REQUESTS:DATA_RD": 0x0821,
        "OFFCORE_REQUESTS:DEMAND_DATA_RD": 0x0121,
    },
    forms=_SAPPHIRE_RAPIDS_FORMS,
)
