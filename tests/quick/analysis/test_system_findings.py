"""The rules on the system's losses, applied to built recordings whose answers are known."""

import dataclasses
import functools
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from support import RECORDINGS, tausample
from support.headers import header_of

from tausample.analysis.findings import diagnosis
from tausample.analysis.findings.case import Case
from tausample.catalog import io
from tausample.catalog.contention import RivalKind
from tausample.cli.output import result_lines, run_summary
from tausample.loaders.recording.loading import read_measurements
from tausample.loaders.summary.summary import summarize
from tausample.profile import selection
from tausample.recording import schema, writer
from tausample.recording.schema import Cause, End, FrameKind, ModuleKind
from tausample.scopes import Scope
from tausample.text.ranges import Ranges

SECOND, RATE = 10**9, 100
CODES = ("oversubscription", "outside_noise", "page_faults", "small_io")
MODULES = {
    "app": (1, ModuleKind.FILE, "/home/me/app"),
    "libc": (2, ModuleKind.FILE, "/usr/lib/libc.so.6"),
    "mpi": (3, ModuleKind.FILE, "/usr/lib/libmpi.so.40"),
    "kernel": (4, ModuleKind.KERNEL, "[kernel]"),
}
# Stacks. A frame is its module, function and line.
MAIN = (("app", "main", 1),)
COMPUTE, SAVE, PREPARE, STEP = (
    (*MAIN, ("app", name, 10 * n)) for n, name in enumerate(["solve", "save", "prepare", "step"], 1)
)
SPIN = (*MAIN, ("mpi", "PMPI_Barrier", 0))
WRITE = (*SAVE, ("libc", "__GI___libc_write", 0))
READ = (*SAVE, ("libc", "read", 0))
IOCTL = (*COMPUTE, ("libc", "ioctl", 0))
FAULT = (("kernel", "asm_exc_page_fault", 0), ("kernel", "handle_mm_fault", 0))
UNSAMPLED_KERNEL = ()


@dataclass
class Thread:
    """A process with one thread. Times are in seconds."""

    running: dict  # by stack; a pair stands for the time in each half of the run
    preempted: float = 0
    blocked: dict = field(default_factory=dict)  # by cause and stack, in 1,000 waits each
    cpus: str = "0-3"
    rank: int | None = None
    life: tuple = (0, 10)
    usage: dict | None = None
    writes: dict = field(default_factory=dict)  # of --io, by file: calls, bytes and seconds


class Builder:
    """Writes a recording of ten seconds on a host with four cores."""

    def __init__(self, path, usable_cpus):
        header = header_of("app", architecture="x86_64", measures_waits=True)
        header.cores, header.usable_cpus = [0, 1, 2, 3], usable_cpus
        self.file, self.names, self.stacks = writer.Writer(path, header), {}, {(): 0}
        self.samples, self.waits, self.events = ([], []), [], []
        for id, kind, name in MODULES.values():
            self.file.define(schema.Module(id, kind, name))

    def stack(self, frames):
        if frames not in self.stacks:
            caller, (module, function, line) = self.stack(frames[:-1]), frames[-1]
            id = self.stacks[frames] = len(self.stacks)
            kind = FrameKind.KERNEL if module == "kernel" else FrameKind.NATIVE
            self.file.add_row("frames", (id, MODULES[module][0], id, 0, kind))
            self.file.add_row("stacks", (id, caller, id))
            self.names[id] = [Scope("function", function, "app.c" if line else None, line)]
        return self.stacks[frames]

    def add(self, id, thread):
        start, end = (each * SECOND for each in thread.life)
        ranked = {} if thread.rank is None else {"rank": thread.rank, "rank_variable": "PMI_RANK"}
        self.file.define(schema.Process(id, id, None, start, ["app"], "/home/me/app", **ranked))
        cpu_time = 0
        for frames, seconds in thread.running.items():
            halves = seconds if isinstance(seconds, tuple) else (seconds / 2, seconds / 2)
            cpu_time += round(sum(halves) * SECOND)
            for rows, part in zip(self.samples, halves, strict=True):
                if part:
                    keys = id, 0, self.stack(frames), End.ROOT, 0
                    rows.append((*keys, round(part * RATE), round(part * SECOND)))
        self.file.define(
            schema.Location(id, id, id, "app", start, end, cpu_time, thread.cpus, thread.cpus)
        )
        for (cause, frames), time in {
            (Cause.PREEMPTED, ()): thread.preempted,
            **thread.blocked,
        }.items():
            self.waits.append((id, 0, self.stack(frames), End.ROOT, cause, 1000, time * SECOND))
        if thread.usage is not None:
            zeros = {each.name: 0 for each in dataclasses.fields(schema.Usage)}
            self.file.define(schema.Usage(**zeros | thread.usage | {"id": id}))
        for name, (calls, size, seconds) in thread.writes.items():
            for kind, total in ((io.BYTES, size), (io.TIME, seconds * 1e6)):
                event = len(self.events) + 1
                type = kind(direction=io.WRITE, file=name)
                self.file.define(schema.Event.of(event, type, has_context=False))
                values = {"count": calls, "sum": total, "min": total / calls, "max": total / calls}
                row = {"thread": id, "event": event} | values
                self.events.append(tuple(row.get(column, 0) for column in schema.EVENTS))

    def close(self, contention):
        for half, rows in enumerate(self.samples):
            self.file.write_slice(
                schema.Slice(
                    start=5 * half * SECOND,
                    end=5 * (half + 1) * SECOND,
                    samples=schema.table_of(schema.SAMPLES, rows),
                    timers=schema.table_of(schema.TIMER_TOTALS, []),
                    waits=schema.table_of(schema.WAITS, self.waits if half else []),
                    events=schema.table_of(schema.EVENTS, self.events if half else []),
                )
            )
        self.file.write_names(self.names, {})
        self.file.write_status(schema.Status(ended="the program ended", contention=contention))
        self.file.close()


def findings_of(folder, *threads, contention=None, usable_cpus="0-3", ranks=None):
    path = Path(tempfile.mkdtemp(dir=folder))
    builder = Builder(path / "node.tsr", usable_cpus)
    for id, thread in enumerate(threads, 1):
        builder.add(id, thread)
    builder.close(contention)
    data = read_measurements(path)
    data = selection.apply(data, selection.Selection(ranks=ranks and Ranges(ranks)))
    return [each for each in diagnosis.findings(Case(data)) if each.code in CODES]


@pytest.fixture
def find(tmp_path):
    """Returns the system's findings for a recording of some threads."""
    return functools.partial(findings_of, tmp_path)


def taken_by(preempted, *rivals, **more):
    """The contention of a host whose rivals were looked for all the time."""
    found = [schema.Rival(kind, name, round(seconds * SECOND)) for kind, name, seconds in rivals]
    return schema.Contention(preempted * SECOND, preempted * SECOND, rivals=found, **more)


def near(seconds):
    return pytest.approx(seconds, rel=0.01)


# Oversubscription.


def test_ranks_that_are_bound_to_one_core_would_gain_their_waiting_and_spinning(find):
    ranks = [Thread({COMPUTE: 4, SPIN: 1}, preempted=5, cpus="0", rank=rank) for rank in (0, 1)]
    (found,) = find(*ranks)
    assert (found.code, found.seconds, found.ranks) == ("oversubscription", near(6), (0, 1))
    assert "2 busy threads of ranks 0-1 share 1 core (CPU 0)" in found.evidence
    assert "Bind" in found.advice
    (found,) = find(*ranks, ranks="1")
    assert (found.seconds, found.ranks) == (near(6), (1,))


def test_with_no_free_core_only_the_spinning_can_be_saved(find):
    def ranks(running):
        return [Thread(running, preempted=5, cpus="0-1", rank=rank) for rank in range(4)]

    assert find(*ranks({COMPUTE: 5}), usable_cpus="0-1") == []
    (found,) = find(*ranks({COMPUTE: 3, SPIN: 2}), usable_cpus="0-1")
    assert (found.code, found.seconds) == ("oversubscription", near(4))
    assert "no more ranks" in found.advice


def test_shared_cores_cost_no_more_than_another_ranks_work_leaves(find):
    sharing = [Thread({COMPUTE: 5}, preempted=5, cpus="0", rank=rank) for rank in (0, 1)]
    (found,) = find(*sharing, Thread({COMPUTE: 8, SPIN: 2}, cpus="1", rank=2))
    assert (found.seconds, found.ranks) == (near(2), (0, 1))


def test_a_quota_is_not_blamed_on_others(find):
    contention = taken_by(6, (RivalKind.QUOTA, None, 6), quota=0.4)
    (found,) = find(Thread({COMPUTE: 4}, preempted=6), contention=contention)
    assert (found.code, found.seconds) == ("oversubscription", near(6))
    assert "quota of 0.4 CPUs" in found.evidence


def test_the_run_summary_tells_of_shared_cores_once():
    path = RECORDINGS / "version1/mpi"
    for results in (None, result_lines.of_recording(path)):
        printed = run_summary.after_recording(summarize(path), results)
        assert printed.count("3 busy threads of ranks 0-2 share 2 cores") == 1
        assert ("Oversubscription" in printed) == bool(results) and "crowded" not in printed


# Outside noise.

BACKUP = RivalKind.PROCESS, "backup"


def test_noise_is_named_and_the_collector_is_none(find):
    rivals = (*BACKUP, 3), (RivalKind.OTHER_USERS, None, 1), (RivalKind.COLLECTOR, None, 2)
    (found,) = find(Thread({COMPUTE: 4}, preempted=6), contention=taken_by(6, *rivals))
    assert (found.code, found.seconds) == ("outside_noise", near(4))
    assert "3.00 s by the process backup, 1.00 s by other users' processes," in found.evidence
    assert found.evidence.endswith("besides 2.00 s by tausample's collector (overhead).")
    assert find(Thread({COMPUTE: 4}, preempted=6), contention=taken_by(6, rivals[2])) == []


def test_noise_costs_a_rank_only_what_it_has_not_to_spare(find):
    def ranks(work):
        noisy = Thread({COMPUTE: work, SPIN: 5 - work}, preempted=5, cpus="1", rank=1)
        return Thread({COMPUTE: 8, SPIN: 2}, cpus="0", rank=0), noisy

    contention = taken_by(5, (*BACKUP, 5))
    assert find(*ranks(work=3), contention=contention) == []
    (found,) = find(*ranks(work=5), contention=contention)
    assert (found.seconds, found.ranks) == (near(2), (1,))


def test_noise_and_shared_cores_do_not_claim_the_same_seconds(find):
    threads = [Thread({COMPUTE: 2}, preempted=8, cpus="0") for _ in range(4)]
    found = find(*threads, contention=taken_by(32, (*BACKUP, 2)))
    assert {each.code: each.seconds for each in found} == {
        "oversubscription": near(6),
        "outside_noise": near(2),
    }


def test_the_losses_of_a_scripts_steps_add_up(find):
    steps = [Thread({COMPUTE: 3}, preempted=2, life=life) for life in ((0, 5), (5, 10))]
    (found,) = find(Thread({}), *steps, contention=taken_by(4, (*BACKUP, 4)))
    assert found.seconds == near(4)


def test_a_short_look_does_not_speak_for_the_whole_run(find):
    contention = taken_by(6, (*BACKUP, 0.1))
    contention.examined, contention.unexamined = SECOND // 10, 59 * SECOND // 10
    assert find(Thread({COMPUTE: 4}, preempted=6), contention=contention) == []


def test_interrupts_and_stolen_time_count_on_the_threads_own_cpus(find):
    contention = taken_by(0, interrupts=[(0, 0.2)], stolen=[(1, 0.3)], commonest_softirq="NET_RX")
    (found,) = find(Thread({COMPUTE: 10}, cpus="0"), contention=contention)
    assert found.seconds == near(2) and "interrupts (mostly NET_RX)" in found.message
    (found,) = find(Thread({COMPUTE: 10}, cpus="1"), contention=contention)
    assert found.seconds == near(3) and "hypervisor" in found.message
    assert find(Thread({COMPUTE: 10}, cpus="2"), contention=contention) == []


# Page faults.


def test_churn_is_blamed_on_its_line_and_not_on_a_costlier_first_touch(find):
    running = {COMPUTE: 3, PREPARE + FAULT: (2, 0), STEP + FAULT: 1.9}
    running |= {(*MAIN, ("app", name, 2), *FAULT): 1.5 for name in ("one", "two")}
    (found,) = find(Thread(running, usage={"faults": 4000, "peak_pages": 1000}))
    assert (found.code, found.seconds) == ("page_faults", near(6.9 * 0.75))
    assert (found.cause.function, found.cause.line) == ("step", 40)


@pytest.mark.parametrize(("each", "spread"), [(1.5, "60% in other, 40% in step."), (2.5, "")])
def test_churn_is_summed_by_function_and_said_to_be_spread(find, each, spread):
    running = {COMPUTE: 3, STEP + FAULT: 2}
    running |= {(*MAIN, ("app", "other", n), *FAULT): each for n in (2, 3)}
    (found,) = find(Thread(running, usage={"faults": 4_000_000, "peak_pages": 1000}))
    assert found.cause.function == "other"
    assert found.evidence.partition("Their time is spread: ")[2] == spread


def test_first_touches_are_no_churn(find):
    running = {COMPUTE: 2, PREPARE + FAULT: 8}
    assert find(Thread(running, usage={"faults": 2000, "peak_pages": 1000})) == []


@pytest.mark.parametrize("handler", ["do_numa_page", "filemap_map_pages"])
def test_faults_that_give_no_new_memory_are_no_churn(find, handler):
    running = {COMPUTE: 2, (*STEP, *FAULT, ("kernel", handler, 0), ("kernel", "inner", 0)): 8}
    assert find(Thread(running, usage={"faults": 90_000, "peak_pages": 1000})) == []


# Small I/O.

TINY_WRITES = {"writes": 10**6, "bytes_written": 8 * 10**6}


def test_small_writes_are_blamed_on_the_line_that_calls_write(find):
    running = {COMPUTE: 4, WRITE: 1, (*WRITE, ("kernel", "vfs_write", 0)): 5}
    (found,) = find(Thread(running, usage=TINY_WRITES))
    assert (found.code, found.seconds) == ("small_io", near(6))
    assert (found.cause.function, found.cause.line) == ("save", 20)
    assert found.evidence.startswith("At least 1,000,000 calls of 8 bytes")


def test_large_writes_are_no_finding_whatever_they_take(find):
    usage = {"writes": 10**4, "bytes_written": 10**9}
    assert find(Thread({COMPUTE: 2, WRITE: 8}, usage=usage)) == []


def test_unsampled_kernel_time_is_divided_among_the_calls(find):
    running = {COMPUTE: 2, WRITE: 1, IOCTL: 1, UNSAMPLED_KERNEL: 6}
    (found,) = find(Thread(running, usage=TINY_WRITES))
    assert found.seconds == near(1 + 3)
    few = {"writes": 1000, "bytes_written": 8000}
    assert find(Thread({COMPUTE: 2, UNSAMPLED_KERNEL: 8}, usage=few)) == []


def test_waiting_counts_for_storage_but_not_for_a_pipe(find):
    reads = {"reads": 1000, "bytes_read": 8000}
    thread = Thread({COMPUTE: 2}, blocked={(Cause.IO, READ): 8}, usage=reads)
    assert find(thread) == []
    (found,) = find(dataclasses.replace(thread, usage=reads | {"bytes_from_storage": 4096_000}))
    assert found.seconds == near(8) and "small reads" in found.message


def test_a_cold_start_does_not_make_unread_waits_those_of_small_reads(find):
    usage = {"reads": 1000, "bytes_read": 300_000, "bytes_from_storage": 10**8}
    assert find(Thread({COMPUTE: 2}, blocked={(Cause.UNKNOWN, ()): 8}, usage=usage)) == []


def test_a_rank_with_time_to_spare_loses_nothing_by_its_small_writes(find):
    writing = Thread({COMPUTE: 4, WRITE: 3, SPIN: 3}, rank=1, usage=TINY_WRITES)
    assert find(Thread({COMPUTE: 10}, rank=0), writing) == []


def test_with_io_the_small_writes_are_told_from_the_large(find):
    writes = {"/data/log": (10**5, 10**6, 2), "/data/dump": (10, 10**10, 5)}
    (found,) = find(Thread({COMPUTE: 3, WRITE: 7}, writes=writes))
    assert found.seconds == near(2) and "to /data/log." in found.message
    assert found.evidence.startswith("100,000 calls of 10 bytes")


def test_taus_own_profiles_give_the_time_by_the_bandwidth(tmp_path):
    (tmp_path / "profile.0.0.0").write_text(
        "3 templated_functions_MULTI_TIME\n"
        "# Name Calls Subrs Excl Incl ProfileCalls #\n"
        '"save" 1 1000000 6000000 10000000 0 GROUP="TAU_USER"\n'
        '"write()" 1000000 0 4000000 4000000 0 GROUP="TAU_WRITE|TAU_IO"\n'
        '"save => write()" 1000000 0 4000000 4000000 0 GROUP="TAU_CALLPATH|TAU_WRITE|TAU_IO"\n'
        "0 aggregates\n2 userevents\n# eventname numevents max min mean sumsqr\n"
        '"Bytes Written <file=log.bin>" 1000000 8 8 8 64000000\n'
        '"Write Bandwidth (MB/s) <file=log.bin>" 1000000 2 2 2 4000000\n'
    )
    (found,) = json.loads(tausample("report", tmp_path, "--json").stdout)["findings"]
    assert (found["code"], found["function"], found["seconds"]) == ("small_io", "save", near(4))
