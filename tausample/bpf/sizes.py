"""The sizes of the BPF backend's maps and rings, which the kernel keeps in locked memory.

They grow with the CPUs up to a bound. docs/reference/cluster.md states the sums.
"""

from tausample.backend import records
from tausample.backend.request import Request
from tausample.bpf import feature_list, layouts, libbpf, timer_rows, unwind_maps
from tausample.bpf.slots import MAX_SLOTS
from tausample.bpf.uprobes import links

_SMALLEST_SAMPLE_RING = 256 << 10
# Half of this, which is where the rate is lowered, holds over two slices of 384 busy CPUs' samples.
_LARGEST_RING = 64 << 20
_SMALLEST_MAPPING_RING, _LARGEST_MAPPING_RING = 64 << 10, 256 << 10
_ALL_MAPPING_RINGS = 48 << 20
_MARKER_RING_BYTES = 16 << 20
_TRACE_RING_BYTES = 32 << 20
_MOST_MEMOS, _MOST_CALLERS = 1 << 17, 1 << 13
# Each CPU sets this many of an LRU map's entries aside, and the map evicts once all are set aside.
_LRU_ENTRIES_OF_A_CPU = 128
_BUFFERED_SECONDS = 8
_HIGH_RATE = 4000  # samples a second on a CPU, where the rate is not ours to choose


def _power_of_two(at_least: float, low: int, high: int) -> int:
    """Returns the power of two above `at_least`, held between `low` and `high`."""
    return min(max(1 << int(at_least).bit_length(), low), high)


def of_library_maps(cpu_count: int) -> dict[str, int]:
    """Returns the sizes of the maps that only the programs for MPI and OpenSHMEM use."""
    set_aside = cpu_count * _LRU_ENTRIES_OF_A_CPU
    return {"ts_memos": _MOST_MEMOS + set_aside, "ts_callers": _MOST_CALLERS + set_aside}


def of_maps(cpu_count: int, request: Request, has_owner: bool) -> dict[str, int]:
    """Returns the entries of each map (for a ring, its bytes) that is sized at load time."""
    rate = 0 if not request.period else _HIGH_RATE if request.source else 1e9 / request.period
    sample_bytes = records.sample_with(len(request.counters)).itemsize + 8
    if request.measures_waits:  # waits send their stacks as samples too
        rate += _HIGH_RATE / 8
    buffered = cpu_count * rate * sample_bytes
    rows, marker_bytes = 1, 1 << 16
    features = feature_list.named(request.features)
    if request.with_probes or request.tracepoints or any(each.makes_timers for each in features):
        rows, marker_bytes = timer_rows.MAX_ROWS, _MARKER_RING_BYTES
    elif request.may_probe_libraries:  # most runs never use them, and clearing them takes time
        rows = _power_of_two(cpu_count << 10, 1 << 15, timer_rows.MAX_ROWS)
        marker_bytes = _power_of_two(cpu_count << 19, 4 << 20, _MARKER_RING_BYTES)
    wait_rows = layouts.MAX_WAIT_ROWS if request.measures_waits else 1
    return {
        "ts_samples": _power_of_two(
            buffered * _BUFFERED_SECONDS, _SMALLEST_SAMPLE_RING, _LARGEST_RING
        ),
        "ts_events": _power_of_two(cpu_count * (1 << 20), 16 << 20, _LARGEST_RING),
        "ts_markers": _MARKER_RING_BYTES if request.has_bcc_probe else marker_bytes,
        "ts_trace_ring": _TRACE_RING_BYTES if request.traces else 1 << 12,
        **dict.fromkeys(("ts_scratch", "ts_python_scratch", "ts_cpus"), libbpf.possible_cpus()),
        "ts_python_probe_scratch": libbpf.possible_cpus() if request.may_probe else 1,
        "ts_counters": libbpf.possible_cpus() * records.MAX_COUNTERS,
        "ts_rows": unwind_maps.MAX_ROWS if request.period else 1,
        "ts_rules": unwind_maps.MAX_RULES,
        **dict.fromkeys(("ts_slots", "ts_threads", "ts_free_slots"), MAX_SLOTS),
        "ts_processes": MAX_SLOTS if has_owner else 1,
        "ts_probe_points": links.MAX_SITES if request.may_probe else 1,
        **dict.fromkeys(("ts_timer_rows", "ts_timer_index", "ts_free_rows"), rows),
        **(of_library_maps(cpu_count) if request.probes_libraries else {}),
        "ts_row_counts": rows if request.counters else 1,
        **dict.fromkeys(("ts_wait_rows", "ts_wait_index", "ts_free_waits"), wait_rows),
        **{name: size for each in features for name, size in each.map_sizes.items()},
    }


def of_mapping_ring(cpu_count: int) -> int:
    """Returns the bytes of each CPU's ring of mapping records."""
    share = _ALL_MAPPING_RINGS // cpu_count
    return _power_of_two(share // 2, _SMALLEST_MAPPING_RING, _LARGEST_MAPPING_RING)
