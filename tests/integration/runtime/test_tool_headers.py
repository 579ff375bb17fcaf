"""The runtime's hooks against the headers of OpenMP and Kokkos, which it does not include."""

import re
import subprocess
from collections import Counter

from support import PROGRAMS

from tausample import runtime


def test_each_kind_in_omp_tools_h_gets_its_timer(perf, build):
    recording = perf.run(build("ompt_runtime.c", "-w", compiler="clang"), rate=None)
    calls = Counter()
    for path, count in recording.calls().items():
        calls[path[-1].removeprefix("OpenMP_").split()[0]] += count
        assert len(path) <= 3, "a construct was left open"
    works = "Loop Sections Single_Executor Single_Other Workshare Distribute Taskloop Scope"
    waits = (
        "Barrier Barrier_Implicit Barrier_Explicit Barrier_Implementation Taskwait Taskgroup "
        "Barrier_Implicit_Workshare"
    )
    mutexes = "Lock Nest_Lock Critical Atomic Ordered"
    wanted = Counter(Parallel_Region=3, Implicit_Task=3, Task=2, Mutex_Waiting_Nest_Lock=1)
    wanted.update(Sync_Region_Barrier_Implicit_Parallel=1, Sync_Region_Barrier_Teams=2)
    for prefix, kinds in (("Work", works), ("Sync_Region", waits), ("Mutex_Waiting", mutexes)):
        wanted.update({f"{prefix}_{kind}": n for n, kind in enumerate(kinds.split(), 1)})
    assert calls == wanted


def test_each_hook_for_kokkos_has_the_headers_type(perf, build):
    recording = perf.run(build("kokkos_header.c", "-I/usr/include/trilinos"), rate=None)
    outer = ("region", "section")
    kernels = [(*outer, f"Kokkos::parallel_{kind} k") for kind in ("for", "reduce", "scan")]
    assert recording.calls() == dict.fromkeys([outer[:1], outer, *kernels], 1)
    assert set(recording.profile.events["name"]) == {"event"}
    assert "Serial" in set(recording.profile.metadata["value"])


def test_no_hook_for_kokkos_is_left_out_of_that():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", runtime.LIBRARY], text=True)
    hooks = re.findall(r"kokkosp_(\w+)", symbols)
    called = (PROGRAMS / "kokkos_header.c").read_text()
    assert len(hooks) > 10
    for hook in hooks:
        assert f"TOOL({re.sub('parallel_.*', 'parallel_##kind', hook)}," in called


def test_a_kokkos_that_cannot_load_tools_is_not_given_one(perf, build):
    assert perf.run(build("kokkos_tools.c", "-DWITHOUT_LIBDL")).result.stdout == ""
