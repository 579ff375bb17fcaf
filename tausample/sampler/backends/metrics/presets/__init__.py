"""PAPI's presets: their meanings, and the weighted sums of events that they are on a processor."""

from collections.abc import Iterator

from tausample.backend.request import Counter
from tausample.linux.perf_events import TYPE_RAW
from tausample.sampler.backends.metrics.presets import amd, intel, others
from tausample.sampler.backends.metrics.presets.table import Table

MEANINGS = {
    "PAPI_TOT_CYC": "cycles",
    "PAPI_REF_CYC": "cycles at the nominal rate",
    "PAPI_TOT_INS": "instructions",
    "PAPI_LD_INS": "loads",
    "PAPI_SR_INS": "stores",
    "PAPI_LST_INS": "loads and stores",
    "PAPI_RES_STL": "cycles stalled on a resource",
    "PAPI_BR_INS": "branches",
    "PAPI_BR_CN": "conditional branches",
    "PAPI_BR_UCN": "unconditional branches",
    "PAPI_BR_TKN": "taken branches",
    "PAPI_BR_NTK": "conditional branches not taken",
    "PAPI_BR_MSP": "mispredicted branches",
    "PAPI_BR_PRC": "correctly predicted conditional branches",
    "PAPI_L1_DCA": "L1 data accesses",
    "PAPI_L1_DCM": "L1 data misses",
    "PAPI_L1_ICM": "L1 instruction misses",
    "PAPI_L1_TCM": "L1 misses",
    "PAPI_L2_DCA": "L2 data accesses",
    "PAPI_L2_DCR": "L2 data reads",
    "PAPI_L2_DCH": "L2 data hits",
    "PAPI_L2_DCM": "L2 data misses",
    "PAPI_L2_LDM": "L2 load misses",
    "PAPI_L2_ICA": "L2 instruction accesses",
    "PAPI_L2_ICR": "L2 instruction reads",
    "PAPI_L2_ICH": "L2 instruction hits",
    "PAPI_L2_ICM": "L2 instruction misses",
    "PAPI_L2_TCA": "L2 accesses",
    "PAPI_L2_TCR": "L2 reads",
    "PAPI_L2_TCH": "L2 hits",
    "PAPI_L2_TCM": "L2 misses",
    "PAPI_L3_DCA": "L3 data accesses",
    "PAPI_L3_DCR": "L3 data reads",
    "PAPI_L3_LDM": "L3 load misses",
    "PAPI_L3_ICA": "L3 instruction accesses",
    "PAPI_L3_ICR": "L3 instruction reads",
    "PAPI_L3_TCA": "L3 accesses",
    "PAPI_L3_TCM": "L3 misses",
    "PAPI_CA_SHR": "requests for shared cache lines",
    "PAPI_TLB_DM": "data TLB misses",
    "PAPI_TLB_IM": "instruction TLB misses",
    "PAPI_FP_OPS": "floating-point operations",
    "PAPI_DP_OPS": "double-precision operations",
    "PAPI_SP_OPS": "single-precision operations",
    "PAPI_HP_OPS": "half-precision operations",
    "PAPI_FP_INS": "floating-point instructions",
    "PAPI_FAD_INS": "floating-point additions",
    "PAPI_FML_INS": "floating-point multiplications",
    "PAPI_FMA_INS": "fused multiply-adds",
    "PAPI_FDV_INS": "floating-point divisions",
    "PAPI_FSQ_INS": "square roots",
    "PAPI_VEC_INS": "vector instructions",
    "PAPI_VEC_DP": "double-precision vector instructions",
    "PAPI_VEC_SP": "single-precision vector instructions",
    "PAPI_VEC_HP": "half-precision vector instructions",
}
# The kernel gives these generic events the same meaning on every processor.
_GENERIC = {
    "PAPI_TOT_CYC": "cycles",
    "PAPI_REF_CYC": "ref-cycles",
    "PAPI_TOT_INS": "instructions",
    "PAPI_BR_INS": "branches",
}
# By libpfm4's name for the processor. These need no libpfm4, which may be older than the processor.
TABLES: dict[str, Table] = {
    "icl": intel.ICE_LAKE,
    "icx": intel.ICE_LAKE,
    "spr": intel.SAPPHIRE_RAPIDS,
    "emr": intel.SAPPHIRE_RAPIDS,
    "gnr": intel.SAPPHIRE_RAPIDS,
    "amd64_fam17h_zen2": amd.ZEN_2,
    "amd64_fam19h_zen3": amd.ZEN_3,
    "amd64_fam19h_zen4": amd.ZEN_4,
    "amd64_fam1ah_zen5": amd.ZEN_5,
}

# Each term's weight, and its counter or the name by which to look that up.
Form = list[tuple[int, Counter | str]]


def _parsed(form: str) -> Iterator[tuple[int, str]]:
    """Yields the weight and the event of each term in a sum like `A + -1*B`."""
    for term in form.split(" + "):
        weight, _, event = term.rpartition("*")
        yield int(weight or 1), event


def forms(name: str, processor: str | None) -> list[Form]:
    """Returns a preset's possible forms. The first whose names are all known is the one to use."""
    if name in _GENERIC:
        return [[(1, _GENERIC[name])]]
    if (table := TABLES.get(processor or "")) is None:
        return [list(_parsed(form)) for form in others.FORMS.get(name, ())]
    if name not in table.forms:
        return []
    own = {event: Counter(event, TYPE_RAW, code) for event, code in table.codes.items()}
    return [[(weight, own.get(event, event)) for weight, event in _parsed(table.forms[name])]]
