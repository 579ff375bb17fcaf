"""The processor's own names for its counters, from libpfm4 where that is installed."""

import ctypes
import functools
import struct
from collections.abc import Iterator

from tausample.backend.request import Counter
from tausample.linux.perf_events import Flag

_USER_AND_KERNEL, _FOR_PERF, _CORE_PMU, _MOST_PMUS = 0x9, 1, 1, 2048
_ATTRIBUTE_BYTES = 256
# pfm_perf_encode_arg_t; and the parts that we use of pfm_pmu_info_t and pfm_event_info_t.
_ENCODING = struct.Struct("QQQiii4x")
_PMU, _EVENT = struct.Struct("24xiiii12xI"), struct.Struct("QQ48x")


@functools.cache
def library() -> ctypes.CDLL | None:
    """Returns libpfm4, or None if it is missing or does not work."""
    try:
        loaded = ctypes.CDLL("libpfm.so.4")
    except OSError:
        return None
    return None if loaded.pfm_initialize() else loaded


def encode(name: str) -> Counter | None:
    """Returns the counter for a native name; None if libpfm4 does not know it."""
    # Without a size, libpfm fills in only the first version's fields, which end before config2.
    attributes = ctypes.create_string_buffer(struct.pack("4xI", _ATTRIBUTE_BYTES), _ATTRIBUTE_BYTES)
    request = ctypes.create_string_buffer(
        _ENCODING.pack(ctypes.addressof(attributes), 0, 0, 0, 0, 0)
    )
    pfm = library()
    # libpfm reads only up to a comma.
    if (
        not pfm
        or "," in name
        or pfm.pfm_get_os_event_encoding(
            name.encode(errors="replace"), _USER_AND_KERNEL, _FOR_PERF, request
        )
    ):
        return None
    kind, config, flags, config1, config2 = struct.unpack_from("I4xQ24xQ8xQQ", attributes)
    return Counter(
        name=name,
        type=kind,
        config=config,
        config1=config1,
        config2=config2,
        excluded=flags & (Flag.EXCLUDE_USER | Flag.EXCLUDE_KERNEL),
    )


def core_events() -> Iterator[tuple[str, str]]:
    """Yields the name and description of each native event of the processor's cores."""
    pfm = library()
    for number in range(_MOST_PMUS):
        pmu = ctypes.create_string_buffer(_PMU.size)
        if not pfm or pfm.pfm_get_pmu_info(number, pmu):
            continue
        _, kind, _, index, flags = _PMU.unpack(pmu.raw)
        while kind == _CORE_PMU and flags & 1 and index >= 0:
            event = ctypes.create_string_buffer(_EVENT.size)
            if not pfm.pfm_get_event_info(index, _FOR_PERF, event):
                name, text = (
                    ctypes.string_at(at).decode(errors="replace") if at else ""
                    for at in _EVENT.unpack(event.raw)
                )
                yield name, text
            index = pfm.pfm_get_event_next(index)
