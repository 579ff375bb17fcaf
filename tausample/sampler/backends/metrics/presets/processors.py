"""Which processor this is, in libpfm4's names, for those that have a table of presets."""

import contextlib
import itertools
import os

_INTEL_MODELS = {
    **dict.fromkeys((108, 125, 126, 140, 141, 157, 167), "icl"),
    106: "icx",
    143: "spr",
    207: "emr",
    **dict.fromkeys((173, 174), "gnr"),
}


def name_of(vendor: str, family: int, model: int) -> str | None:
    """Returns the name for the numbers that /proc/cpuinfo shows; None if it has no table."""
    match vendor, family:
        case "GenuineIntel", 6:
            return _INTEL_MODELS.get(model)
        case "AuthenticAMD", 0x17 if model >= 0x30:
            return "amd64_fam17h_zen2"
        case "AuthenticAMD", 0x19:
            is_zen_4 = 0x10 <= model <= 0x1F or model >= 0x60
            return "amd64_fam19h_zen4" if is_zen_4 else "amd64_fam19h_zen3"
        case "AuthenticAMD", 0x1A if model <= 0x4F or 0x60 <= model <= 0x7F:
            return "amd64_fam1ah_zen5"
    return None


def present() -> str | None:
    """Returns the name of this machine's processor. As in PAPI, LIBPFM_FORCE_PMU overrides it."""
    if forced := os.environ.get("LIBPFM_FORCE_PMU"):
        return forced.partition(",")[0]
    fields = {}
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        # Only the first CPU's lines, since all of a large node's take long to read.
        for line in itertools.takewhile(str.strip, file):
            key, _, value = line.partition(":")
            fields[key.strip()] = value.strip()
    family, model = fields.get("cpu family", ""), fields.get("model", "")
    if not (family.isdigit() and model.isdigit()):
        return None
    return name_of(fields.get("vendor_id", ""), int(family), int(model))
