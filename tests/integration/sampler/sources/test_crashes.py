"""Processes that signals end: the signal, the stack and the timer."""

import os
import re
import signal
from pathlib import Path

import pytest
from support import Recording, line_of, probes, read_until, tausample, wait_until

SEGV = 128 + signal.SIGSEGV


@pytest.fixture(scope="session")
def crashes(build, tau_flags):
    return build("crashes.c", *tau_flags["cflags"])


def in_turn(bpf, program, cases, **more):
    script = "".join(f'"$0" {arguments}; ' for arguments in cases) + "true"
    return bpf.run("sh", "-c", script, program, **more)


def own_frames(death, source="crashes.c"):
    frames = (frame for frame in death["stack"] if (frame["file"] or "").endswith(source))
    return [(frame["function"], frame["line"]) for frame in frames]


def at(function, mark):
    return function, line_of("crashes.c", f"/* {mark} */")


def assert_is_the_bad_store(death):
    assert (death["signal"], death["address"], death["is_crash"]) == ("SIGSEGV", 0x1230, True)
    assert death["stack"][0]["function"] == "store" and death["stack_cut"] is None
    assert own_frames(death)[:2] == [at("store", "stores"), at("fail", "calls store")]


def test_a_fault_shows_everywhere(bpf, crashes):
    recording = bpf.run(crashes, "store", status=SEGV, options=probes("crashes:fail"))
    (death,) = recording.info["deaths"]
    assert_is_the_bad_store(death)
    assert death["timers"] == ["outer", "fail", "failing"] and death["thread"] is None
    line = line_of("crashes.c", "/* stores */")
    place = f"in store (crashes.c:{line}), under outer => fail => failing"
    for text in (
        recording.result.stderr,
        tausample("info", recording.path).stdout,
        " ".join(tausample("report", recording.path).stdout.split()),
        recording.warning("Crash of"),
        recording.profile.warnings[0],
    ):
        assert text.count("SIGSEGV (address not mapped, at 0x1230)") == 1 and place in text
    exported = recording.tau_profile()
    assert exported.metadata["SIGNAL"] == "Segmentation fault"
    source = death["stack"][0]["file"]
    assert exported.metadata["BACKTRACE(    1)   1"] == f"[store] [{source}:{line}] [{crashes}]"
    (event,) = (name for name in exported.events if " : " in name)
    assert event.startswith("TAU_SIGNAL (Segmentation fault) : outer") and event.endswith("failing")


def test_each_way_to_die_has_its_line_without_samples(bpf, crashes):
    ways = {
        "divide": ("SIGFPE", "integer division by zero", "divides"),
        "assert": ("SIGABRT", None, "asserts"),
        "call": ("SIGSEGV", "jump to an address with no code", "calls nothing"),
        "pipe": ("SIGPIPE", None, "writes"),
    }
    recording = in_turn(bpf, crashes, ways, options=["--no-ebs"], rate=None)
    shown = tausample("info", recording.path).stdout
    for death, (name, reason, mark) in zip(recording.info["deaths"], ways.values(), strict=True):
        assert (death["signal"], death["reason"], death["timers"][-1]) == (name, reason, "failing")
        assert f"in fail (crashes.c:{at('fail', mark)[1]})" in shown
        assert death["stack_cut"] is None and death["is_crash"] == (name != "SIGPIPE")


def test_only_the_thread_that_faulted_is_blamed(bpf, crashes):
    recording = bpf.run(crashes, "thread", status=SEGV)
    (death,) = recording.info["deaths"]
    assert_is_the_bad_store(death)
    assert death["timers"] == ["failing"] and death["thread"]
    metadata = recording.profile.metadata.join(recording.profile.threads["number"], on="thread")
    assert metadata.query("name == 'SIGNAL'")["number"].tolist() == [1]


def test_a_handler_does_not_hide_the_fault(bpf, crashes):
    endings = {
        "store raise": None,
        "store raise unblocked": None,
        "store abort": "SIGABRT",
        "store abort on-signal-stack": "SIGABRT",
        "store exit": "exit status 3",
        "store exit on-signal-stack": "exit status 3",
        "store repair": None,  # after 2,000 faults that it did repair
    }
    deaths = in_turn(bpf, crashes, endings).info["deaths"]
    assert [death["ending"] for death in deaths] == list(endings.values())
    for death in deaths:
        assert_is_the_bad_store(death)
        assert death["timers"] == ["outer", "failing"]


def test_a_handled_fault_is_no_crash_and_takes_no_blame(bpf, crashes):
    handlers = ("repair", "jump", "jump on-signal-stack")
    cases = [f"{way} {handler}" for way in ("live", "assert") for handler in handlers]
    deaths = in_turn(bpf, crashes, cases).info["deaths"]
    found = [(death["signal"], own_frames(death)[0]) for death in deaths]
    assert found == [("SIGABRT", at("fail", "asserts"))] * len(handlers)


def test_endless_recursion_is_a_stack_overflow(bpf, crashes):
    recording = in_turn(bpf, crashes, ["recurse", "recurse raise", "recurse raise on-signal-stack"])
    assert [death["reason"] for death in recording.info["deaths"]] == ["stack overflow"] * 3
    for death in recording.info["deaths"]:
        assert [name for name, _ in own_frames(death)[:300]] == ["recurse"] * 300
    assert re.search(
        r"recurse \(crashes.c:\d+\), \d+ times\n +\[stack cut", recording.result.stderr
    )


def test_an_array_too_large_for_the_stack_keeps_its_callers(bpf, crashes):
    (death,) = bpf.run(crashes, "array", status=SEGV).info["deaths"]
    assert death["reason"] == "stack overflow"
    assert [name for name, _ in own_frames(death)] == ["with_array", "fail", "main"]


def test_gfortrans_handler(bpf, build):
    recording = bpf.run(build("records.f90"), "fault", status=SEGV)
    (death,) = recording.info["deaths"]
    assert "Backtrace for this error" in recording.result.stderr and death["address"] == 0
    assert death["stack"][0]["line"] == line_of("records.f90", "! faults")


def test_the_ranks_that_mpirun_ends_come_after_the_cause(bpf, build, tau_flags):
    program = build("crashes.c", "-DWITH_MPI", *tau_flags["cflags"], compiler="mpicc")
    recording = bpf.run("mpirun", "--oversubscribe", "-np", 3, program, "store", status=SEGV)
    cause, *others = recording.info["deaths"]
    assert "Process received signal" in recording.result.stderr and cause["rank"] == 1
    assert_is_the_bad_store(cause)
    assert sorted(death["rank"] for death in others) == [0, 2]
    assert all(death["timers"][0] == "outer" and not death["is_crash"] for death in others)
    assert all(own_frames(death)[-1][0] == "main" for death in others)
    printed = recording.result.stderr
    assert printed.index("crash      rank 1: SIGSEGV") < printed.index("killed     rank")
    assert recording.warning("Crash of").startswith("Crash of rank 1:")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL, None])
def test_attached(bpf, crashes, start, ending):
    program = start(crashes, "wait")
    read_until(program.stdout, "ready")
    call = Path(f"/proc/{program.pid}/syscall")
    wait_until(lambda: call.read_text().startswith("0 "), "it reads")
    recorder = bpf.attach(start, program.pid, "-o", "out")
    program.send_signal(ending) if ending else program.stdin.close()
    assert recorder.wait(60) == 0
    recording = Recording("out")
    (death,) = recording.info["deaths"]
    if ending is None:
        return assert_is_the_bad_store(death)
    assert death["signal"] == ending.name and own_frames(death) == [at("main", "waits")]
    assert death["sender"] == (os.getpid() if ending == signal.SIGTERM else None)
    assert not death["is_crash"] and not recording.complaints


def test_wrappers_and_broken_pipes_are_not_crashes(bpf, crashes):
    script = 'yes | head -1; timeout 100 "$0" store'
    recording = bpf.run("sh", "-c", script, crashes, status=SEGV)
    deaths = [(Path(d["executable"]).name, d["is_crash"]) for d in recording.info["deaths"]]
    assert deaths == [("crashes", True), ("yes", False), ("timeout", False)]
    assert "SIGPIPE" not in recording.result.stderr


def test_the_perf_backend_says_what_it_cannot_know(perf, crashes):
    recording = perf.run(crashes, "store", status=SEGV)
    assert "neither a crash's thread nor its stack" in recording.warning("The perf backend sees")
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15):
        return  # the kernel forgets the signal once the parent has heard of it
    (death,) = recording.info["deaths"]
    assert (death["signal"], death["stack"]) == ("SIGSEGV", [])
    assert "main thread under outer => failing" in recording.result.stderr


def test_the_perf_backend_falls_back_on_the_exit_status(perf):
    recording = perf.run("sh", "-c", f"exit {SEGV}", status=SEGV)
    assert not recording.info["deaths"] and recording.warning("suggests a crash by SIGSEGV")
