"""The corners of perf_event_open(2), bpf(2) and /proc."""

import contextlib
import gc
import mmap
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import Recording, cannot_run_here, read_until, tausample, wait_until

from tausample.backend import events
from tausample.backend.request import Request
from tausample.bpf import libbpf, sizes
from tausample.bpf.backend import BpfBackend
from tausample.bpf.kernel.symbols import KernelSymbols
from tausample.errors import TausampleError
from tausample.linux import counters, cpusets, perf_events, syscalls, tracefs, x86_64
from tausample.linux.perf_events import Attributes, Flag, PerfRing, Record
from tausample.sampler.backends import metrics
from tausample.sampler.backends.perf.backend import PerfBackend
from tausample.sampler.system import procfs

CPUS = cpusets.usable_cpus(os.getpid())
TRACEPOINT = "syscalls:sys_enter_getppid"


def test_constants_match_the_kernels_headers():
    claims = {
        **{f"PERF_RECORD_{each.name}": each.value for each in Record},
        **{f"PERF_EVENT_IOC_{n}": getattr(perf_events, f"_{n}") for n in ("SET_OUTPUT", "SET_BPF")},
        **{
            f"PERF_SAMPLE_{name}": getattr(perf_events, f"_SAMPLE_{name}")
            for name in ("TID", "TIME", "CPU", "REGS_USER", "STACK_USER")
        },
        **{
            f"__NR_{name}": getattr(x86_64, f"SYS_{name.upper()}")
            for name in (
                "perf_event_open",
                "bpf",
                "fsopen",
                "fsconfig",
                "fsmount",
                "fstatfs",
            )
        },
        "PERF_EVENT_IOC_PERIOD": perf_events._SET_PERIOD,
        "PERF_FORMAT_LOST": perf_events._FORMAT_LOST,
        "PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING": counters.WITH_TIMES,
        "PERF_RECORD_MISC_COMM_EXEC": perf_events.MISC_COMM_EXEC,
        "PERF_COUNT_SW_DUMMY": perf_events.DUMMY,
        "PERF_ATTR_SIZE_VER5": perf_events._ATTRIBUTES.size,
        "offsetof(struct perf_event_mmap_page, data_head)": perf_events._HEAD_OFFSET,
        "offsetof(struct bpf_prog_info, recursion_misses)": libbpf._RECURSION_MISSES_OFFSET,
        "BPF_LINK_CREATE": syscalls.LINK_CREATE,
        "BPF_RAW_TRACEPOINT_OPEN": syscalls._RAW_TRACEPOINT_OPEN,
        "BPF_PERF_EVENT": syscalls._PERF_EVENT_ATTACH_TYPE,
    }
    headers = ("stddef.h", "asm/unistd.h", "linux/bpf.h", "linux/perf_event.h")
    lines = [f"#include <{header}>" for header in headers]
    lines += [f'_Static_assert(({name}) == {value}, "{name}");' for name, value in claims.items()]
    command = ["gcc", "-fsyntax-only", "-x", "c", "-"]
    result = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def cpu():
    """The one that the test stays on."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    yield min(allowed)
    os.sched_setaffinity(0, allowed)


def map_code(times):
    for _ in range(times):
        mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()


def test_dropped_records_are_counted_at_once_and_only_once(cpu):
    flags = perf_events.REPORT_MAPPINGS | Flag.EXCLUDE_KERNEL
    fd = Attributes(perf_events.DUMMY, flags, read_format=perf_events.with_losses()).open(0, cpu)
    with contextlib.closing(PerfRing(fd, mmap.PAGESIZE)) as ring:
        ring.watch_losses(fd)
        made = taken = 0
        for times in (100, 1, 100):
            map_code(times)
            made, taken = made + times, taken + len(list(ring.take()))
            assert 0 < ring.count_lost() == made - taken
    os.close(fd)


@pytest.fixture(scope="module")
def core(has_bpf):
    with contextlib.closing(BpfBackend(CPUS, Request(None, tracepoints=(TRACEPOINT,)))) as opened:
        yield opened


@pytest.mark.alone  # every recording on the machine gets these mappings
def test_the_last_mappings_on_a_cpu_are_not_lost_unnoticed(core, cpu):
    map_code(4000)
    assert any(isinstance(event, events.MappingsMissed) for event in core.drain().events)
    assert core.losses()["mapping_records_lost"] > 1000


@pytest.mark.alone  # so that the core is loaded once
def test_others_still_see_a_tracepoint_that_we_count(core):
    with tracefs.opened() as root:
        number, _ = tracefs.describe(root, TRACEPOINT)
    with open(Attributes(number, type=perf_events.TYPE_TRACEPOINT).open(0, -1), "rb", 0) as counter:
        for _ in range(10):
            os.getppid()
        assert int.from_bytes(counter.read(8), "little") == 10


THREAD_A_LINE = """
import sys, threading
for _ in sys.stdin:
    thread = threading.Thread(target=int)
    thread.start()
    thread.join()
    print(thread.native_id, flush=True)
"""


def test_events_that_wrap_around_their_ring_stay_whole(has_bpf, start, monkeypatch):
    of_maps = sizes.of_maps
    monkeypatch.setattr(sizes, "of_maps", lambda *all: of_maps(*all) | {"ts_events": 4096})
    target, made, seen = start(sys.executable, "-c", THREAD_A_LINE), [], []
    with contextlib.closing(BpfBackend(CPUS, Request(None))) as core:
        core.adopt(target.pid)

        def has_ended():
            """A joined thread has yet to exit. Many late exits at once would overflow the ring."""
            new = core.drain().events
            seen.extend(new)
            return any(isinstance(each, events.ThreadStatus) and each.ended for each in new)

        for _ in range(500):
            print(file=target.stdin, flush=True)
            made.append((target.pid, int(target.stdout.readline())))
            wait_until(has_ended, "the thread's end has been read")
    started = [each for each in seen if isinstance(each, events.ThreadStarted)]
    assert [(each.pid, each.tid) for each in started if not each.existed] == made


MAPPING_A_LINE = """
import mmap, sys
for _ in sys.stdin:
    with open(sys.executable, "rb") as file:
        mmap.mmap(file.fileno(), 4096, prot=mmap.PROT_READ | mmap.PROT_EXEC)
    print(flush=True)
"""


@pytest.mark.alone  # others' mappings could fill the rings, which is news
def test_only_a_members_mapping_is_worth_a_batch(has_bpf, start):
    member, outsider = (start(sys.executable, "-c", MAPPING_A_LINE) for _ in range(2))

    def is_news(target):
        core.drain()
        print(file=target.stdin, flush=True)
        target.stdout.readline()
        return core.has_pending_events()

    with contextlib.closing(BpfBackend(CPUS, Request(None))) as core:
        is_news(member), is_news(outsider)  # past their start-up
        core.adopt(member.pid)
        # What comes during a drain waits for the next, and that is news too.
        assert sum(is_news(outsider) for _ in range(20)) < 10
        for _ in range(20):
            assert is_news(member)
            mapped = [each for each in core.drain().events if isinstance(each, events.Mapped)]
            assert [each.pid for each in mapped] == [member.pid]


def record_while_stopped(perf, start, target):
    """Attaches to `target`, and lets it run to its end while the collector is stopped."""
    read_until(target.stdout, "ready")
    recorder = perf.attach(start, target.pid, "-o", "stalled", "-F", 2000)
    recorder.send_signal(signal.SIGSTOP)
    os.waitpid(recorder.pid, os.WUNTRACED)
    target.communicate("\n")
    recorder.send_signal(signal.SIGCONT)
    assert recorder.wait() == 0
    return Recording("stalled")


def test_lost_samples_are_taken_for_neither_kernel_time_nor_short_threads(perf, build, start):
    target = start(*perf.prefix, build("simple.c"), "wait")
    recording = record_while_stopped(perf, start, target)
    # The program's 0.15 CPU s are 300 periods, of which a ring holds 32 at most.
    assert recording.info["samples"]["lost"] > 150 > recording.stacks.total()
    assert recording.warning("Samples lost") and not recording.complaints_besides_losses


def test_a_child_that_ends_before_the_collector_sees_it_has_its_cpu_time(perf, start):
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    script = 'echo ready; read line; /usr/bin/python3 -c "$0"; true'
    target = start(*perf.prefix, "sh", "-c", script, spin)
    recording = record_while_stopped(perf, start, target)
    of_threads = recording.profile.threads.cpu_time
    assert of_threads.max() >= 0.29
    assert of_threads.sum() == pytest.approx(recording.info["cpu_seconds"], rel=0.1)


@contextlib.contextmanager
def only_descriptors(spare):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    fds = [os.open(os.devnull, os.O_RDONLY) for _ in range(spare + 1)]
    for fd in fds:
        os.close(fd)
    resource.setrlimit(resource.RLIMIT_NOFILE, (fds[-1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_lack_of_descriptors_is_called_that(has_bpf):
    gc.collect()  # or garbage could give some back
    # Each of the perf backend's three rings takes one, and its reader two.
    for backend, spare in [*((PerfBackend, spare) for spare in range(1, 5)), (BpfBackend, 3)]:
        with only_descriptors(spare), pytest.raises(TausampleError, match="ulimit -n"):
            backend(CPUS[:1], Request(None, measures_waits=True))


def test_check_takes_as_many_descriptors_as_a_recording_would(perf):
    said = tausample("check", prefix=["prlimit", "--nofile=9:", *perf.prefix]).stdout
    assert "yes perf backend" in said


@pytest.mark.parametrize(
    ("prefix", "options", "message"),
    [
        ("unshare --pid --fork", "", "not this PID namespace's"),
        ("unshare --time --fork --monotonic=-1", "", "time namespace"),
        ("", "--backend perf --ebs-source page-faults:k", "needs the bpf backend"),
    ],
)
def test_what_would_record_wrongly_is_refused(folder, prefix, options, message):
    if prefix and os.geteuid():
        cannot_run_here("needs root")
    result = tausample("run", *options.split(), "touch", "ran", prefix=prefix.split(), status=125)
    assert message in result.stderr and not Path("ran").exists()


@pytest.mark.parametrize(
    ("aliases", "name"),
    [
        ("__do_softirq __softirqentry_text_start", "__do_softirq"),
        ("__sched_text_start __schedule", "__schedule"),
        ("memcpy __memcpy __pi_memcpy", "memcpy"),
        ("__ia32_sys_getppid __x64_sys_getppid", "__x64_sys_getppid"),
    ],
)
def test_a_kernel_function_gets_its_own_name_among_aliases(aliases, name):
    lines = ["ffffffff81000000 t before", *(f"ffffffff81000100 T {n}" for n in aliases.split())]
    symbols = KernelSymbols("\n".join([*lines, "ffffffff81000200 t after", ""]).encode())
    assert symbols.function_at(0xFFFFFFFF81000110).name == name


def test_libpfms_names_for_a_whole_sockets_counters_are_refused(tmp_path):
    ((_, counter),) = metrics.resolve("perf::PAGE-FAULTS", tmp_path)
    (tmp_path / "uncore").mkdir()
    (tmp_path / "uncore/type").write_text(f"{counter.type}\n")
    (tmp_path / "uncore/cpumask").write_text("0\n")
    with pytest.raises(TausampleError, match="does not follow a thread"):
        metrics.resolve("perf::PAGE-FAULTS", tmp_path)


def test_a_threads_name_is_no_line_of_its_status():
    comm = Path("/proc/thread-self/comm")
    name = comm.read_bytes().rstrip(b"\n")
    comm.write_bytes(b"a\rPid: b")
    try:
        assert procfs.fields("/proc/thread-self/status")["Pid"] == str(threading.get_native_id())
    finally:
        comm.write_bytes(name)
