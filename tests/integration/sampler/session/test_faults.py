"""Whatever befalls the profiler, the program ends as usual and the recording says what happened.

Cut, damaged and newer recordings are in test_recording.py.
"""

import contextlib
import ctypes
import os
import pty
import random
import re
import shlex
import shutil
import signal
import socket
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import (
    TAUSAMPLE,
    Recording,
    as_ordinary_user,
    cannot_run_here,
    read_until,
    tausample,
    wait_until,
)
from support.kernel_objects import all_kernel_objects, code_of, kernel_objects
from support.sessions import children_of, collector_of, session_of, tuned
from support.terminal import ON_THE_TERMINAL, read_terminal

from tausample.bpf import layouts, libbpf
from tausample.recording import reader
from tausample.sampler.system import procfs

FEW_DESCRIPTORS = ("prlimit", "--nofile=1024:1024")
PROBE = ("--probe", "faults:step", "--no-throttle")
STATUS = 7


@pytest.fixture(scope="module")
def program(build, tau_flags):
    """See programs/faults.c."""
    return build("faults.c", *tau_flags["cflags"])


def tell(process, *commands):
    process.stdin.write("".join(f"{command}\n" for command in commands))
    process.stdin.flush()


def do(process, *commands):
    tell(process, *commands)
    for command in commands:
        assert process.stdout.readline() == f"done {command.split()[0]}\n"


def end(process):
    """The program has nothing more to say, and its own status. Returns the messages."""
    output, messages = process.communicate("")
    assert (output, process.returncode) == ("", STATUS), messages
    assert "Traceback" not in messages and "internal error" not in messages, messages
    return messages


def is_session_over(leader):
    return not any(session_of(pid) == leader and procfs.is_running(pid) for pid in procfs.pids())


def calls(path="out"):
    return Recording(path).info["timer_calls"]


def test_a_killed_collector_costs_two_seconds_at_most_and_leaves_nothing(bpf, program, start):
    """The program kills it, after a number of ticks that take 10 ms or more."""
    chance, runs = random.Random(9), []
    slow_slices = tuned(("sampler.store.slice_schedule", "SHORTEST_SLICE", "it.LONGEST_SLICE"))
    for number, ticks in enumerate(chance.randrange(low, low + 50) for low in (210, 260)):
        run = start(*slow_slices, "run", "-o", number, *PROBE, "--", program)
        do(run, "call 0")
        collector = collector_of(run)
        (pid,) = set(children_of(run.pid)) - {collector}
        runs.append((run, ticks, collector, pid, kernel_objects(collector)))
        probed = code_of(pid, program, "step")
        tell(run, f"tick {ticks}", f"kill {collector}", "tick 2", "fork 2")
    for number, (run, ticks, collector, pid, objects) in enumerate(runs):
        read_until(run.stdout, "done tick\ndone kill\ndone tick\ndone fork\n")
        hooks = {each for each in objects if each[0] != "map"}
        assert {kind for kind, _ in objects} == {"prog", "map", "link"}
        wait_until(lambda hooks=hooks: not hooks & all_kernel_objects(), "the probes are gone")
        assert probed[0] == 0xCC != code_of(pid, program, "step")[0]
        assert "the collector ended early (Killed)" in end(run)
        wait_until(lambda ours=objects: not ours & all_kernel_objects(), "the maps are gone")
        assert is_session_over(collector) and len(os.listdir(str(number))) == 1
        recording = Recording(str(number))
        assert "was killed" in recording.info["warnings"][0]
        for timer in ("tick", "step"):
            assert ticks - 200 <= recording.info["timer_calls"][timer] <= ticks


def test_the_program_runs_though_the_collector_is_killed_at_its_start(bpf, program, start):
    run = start(*TAUSAMPLE, "run", "-o", "out", *PROBE, "--", program)
    os.kill(collector_of(run), signal.SIGKILL)
    do(run, "call 5", "fork 1")
    messages = end(run)
    assert "the collector ended early" in messages
    assert ("nothing is recorded" in messages) != os.path.exists("out")


@pytest.fixture
def stuck_naming(build, tau_flags):
    """A program without lines, and a debuginfod that holds whoever asks for them."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        variables = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.getsockname()[1]}",
            "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache"),
            "DEBUGINFOD_TIMEOUT": "600",
            "no_proxy": "127.0.0.1",
        }
        yield build("faults.c", *tau_flags["cflags"], "-g0"), server, os.environ | variables


def test_a_killed_collector_takes_its_children_along(bpf, stuck_naming, start):
    program, server, environment = stuck_naming
    soon = tuned(("sampler.collector.collector", "SYMBOLIZATION_INTERVAL", 1))
    run = start(*soon, "run", "-o", "out", *PROBE, "--", program, env=environment)
    do(run, "spin 50")
    with server.accept()[0]:
        collector = collector_of(run)
        assert children_of(collector)
        do(run, f"kill {collector}")
        wait_until(lambda: is_session_over(collector), "its children have ended")
    do(run, "fork 1")
    end(run)


@pytest.fixture
def on_terminal(start):
    """Starts the leader of a terminal's session. Gives it, and the keyboard's end."""
    with contextlib.ExitStack() as cleanup:

        def on_terminal(*command, **options):
            ours, theirs = pty.openpty()
            keyboard = cleanup.enter_context(open(ours, "wb", buffering=0))
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
            process = start(*ON_THE_TERMINAL, *command, **streams, **options)
            os.close(theirs)
            return process, keyboard

        yield on_terminal


def press(keyboard, keys, until):
    keyboard.write(keys.encode())
    return read_terminal(keyboard.fileno(), until.encode()).decode()


def test_ctrl_c_goes_to_the_program_and_one_more_skips_the_names(bpf, stuck_naming, on_terminal):
    program, server, environment = stuck_naming
    run, keyboard = on_terminal(*TAUSAMPLE, "run", "-o", "out", program, env=environment)
    press(keyboard, f"catch {signal.SIGINT}\nspin 100\n", "done spin")
    collector = collector_of(run)
    press(keyboard, "\x03", "caught")
    press(keyboard, "call 3\n", "done call")
    keyboard.write(b"\x03")
    with server.accept()[0]:
        assert "error" not in press(keyboard, "\x03", "interrupted; out is whole")
        assert run.wait() == -signal.SIGINT and is_session_over(collector)
    recording = Recording("out")
    assert (recording.info["ended"], recording.info["exit_status"]) == ("the program ended", 130)
    assert calls() == {"call": 3} and recording.through("spin")


def test_ctrl_c_twice_leaves_an_attached_program_alone(bpf, stuck_naming, start, on_terminal):
    program, server, environment = stuck_naming
    target = start(program)
    do(target, "call 0")
    command = *TAUSAMPLE, "record", "-o", "out", "--pid", target.pid, *PROBE
    recorder, keyboard = on_terminal(*command, env=environment)
    press(keyboard, "", "Ctrl-C stops")
    do(target, "call 3")
    keyboard.write(b"\x03")
    with server.accept()[0]:
        assert "error" not in press(keyboard, "\x03", "interrupted; out is whole")
        assert recorder.wait() == 0 and is_session_over(recorder.pid)
    do(target, "call 3")
    end(target)
    assert Recording("out").info["ended"] == "stopped by SIGINT" and calls() == {"step": 3}


def test_a_hang_up_reaches_the_program_and_ends_an_attach(bpf, program, on_terminal):
    run, keyboard = on_terminal(*TAUSAMPLE, "run", "-o", "out", "sh", "-c", "echo $$.; sleep 600")
    pid = int(press(keyboard, "", ".").partition(".")[0])
    recorder, other = on_terminal(*TAUSAMPLE, "record", "-o", "attached", "--pid", pid)
    press(other, "", "Ctrl-C stops")
    other.close()
    assert recorder.wait() == 0 and procfs.is_running(pid)
    assert Recording("attached").info["ended"] == "stopped by SIGHUP"
    keyboard.close()
    assert run.wait(60) == 128 + signal.SIGHUP
    assert [death["signal"] for death in Recording("out").info["deaths"]][:1] == ["SIGHUP"]


def test_sigint_to_the_collector_ends_only_the_recording(bpf, program, start):
    run = start(*TAUSAMPLE, "run", "-o", "out", *PROBE, "--", program)
    do(run, "call 3")
    wait_until(calls, "it is recording")
    os.kill(collector_of(run), signal.SIGINT)
    printed = read_until(run.stderr, "tausample report")
    assert "The recording stopped with 1 process still running: faults (pid" in printed
    do(run, "call 3", "fork 1")
    end(run)
    assert Recording("out").info["ended"] == "stopped by SIGINT"
    assert calls() == {"call": 3, "step": 3}


def test_ctrl_z_and_fg(bpf, program, on_terminal):
    shell, keyboard = on_terminal("env", "PS1=prompt>", "HISTFILE=", "bash", "--norc", "-i")
    command = shlex.join([*TAUSAMPLE, "run", "-o", "out", *PROBE, "--", str(program)])
    press(keyboard, "", "prompt>")
    press(keyboard, f"{command}\ncall 3\n", "done call")
    assert "Stopped" in press(keyboard, "\x1a", "prompt>")
    (run,) = children_of(shell.pid)
    (pid,) = (each for each in children_of(run) if session_of(each) == shell.pid)
    wait_until(lambda: procfs.state(pid) == "T", "the program stops")
    wait_until(lambda: calls() == {"call": 3, "step": 3}, "the collector has gone on")
    press(keyboard, "fg\n", "faults")
    press(keyboard, "call 4\n", "done call")
    press(keyboard, "\x04", "prompt>")
    keyboard.write(b"exit\n")
    assert shell.wait(60) == STATUS and calls() == {"call": 7, "step": 7}
    assert "stopped" in tausample("report", "out", "--view", "tree").stdout


class Disk:
    """A small tmpfs, which exists only in a mount namespace that a process of ours holds."""

    def __init__(self, start, size):
        if os.geteuid():
            cannot_run_here("needs root, to mount")
        os.mkdir("disk")
        script = f"mount -t tmpfs -o size={size} none disk && echo ready && read line"
        holder = start("unshare", "--mount", "sh", "-c", script)
        read_until(holder.stdout, "ready")
        self.prefix = "nsenter", f"--target={holder.pid}", "--mount", f"--wdns={os.getcwd()}"
        self.path = Path(f"/proc/{holder.pid}/root{os.getcwd()}/disk")

    def fill(self):
        with (self.path / "ballast").open("ab", buffering=0) as file, pytest.raises(OSError):
            while True:
                file.write(bytes(4096))


def run_until_full(start, disk, program, *options, command=TAUSAMPLE):
    run = start(*disk.prefix, *command, "run", *options, "--", program)
    do(run, "call 3")
    wait_until(lambda: calls(next(disk.path.iterdir())), "the first calls are on the disk")
    disk.fill()
    do(run, "short 500")
    read_until(run.stderr, "No space left on device. Recording goes on in memory")
    return run


def test_a_disk_that_is_full_for_a_while_costs_nothing(bpf, program, start):
    disk = Disk(start, "256k")
    run = run_until_full(start, disk, program, "-o", "disk/out")
    do(run, "call 4")
    (disk.path / "ballast").unlink()
    assert "warning" not in end(run)
    assert calls(disk.path / "out") == {"call": 7, "short": 500}


@pytest.mark.parametrize("memory", ["enough", "too little"])
def test_a_disk_that_stays_full_is_named_in_the_recording(bpf, program, start, memory):
    disk = Disk(start, "256k")
    little = tuned(("recording.writer", "MOST_UNWRITTEN_BYTES", 1))
    command = TAUSAMPLE if memory == "enough" else little
    run = run_until_full(start, disk, program, "-o", "disk/out", command=command)
    messages = "" if memory == "enough" else read_until(run.stderr, "tausample report")
    do(run, "call 4", "fork 1")
    messages += end(run)
    recording = Recording(disk.path / "out")
    assert recording.warning("No space left on device. The recording lacks the end") in messages
    assert len(recording.info["warnings"]) == 1 and recording.calls()[("call",)] == 3
    ended = "the program ended" if memory == "enough" else "there was no room to write"
    assert recording.info["ended"] == ended


def test_a_full_spool_costs_nothing(bpf, program, start):
    disk = Disk(start, "256k")
    run = run_until_full(start, disk, program, "-o", "out", "--spool", "disk")
    do(run, "call 4")
    assert "warning" not in end(run)
    assert calls() == {"call": 7, "short": 500} and os.listdir(disk.path) == ["ballast"]


def test_on_a_full_disk_the_trace_gives_way_to_the_profile(bpf, program, start):
    disk = Disk(start, "4m")
    path, options = disk.path / "out", ("-o", "disk/out", "--trace", "--no-throttle")
    run = start(*disk.prefix, *TAUSAMPLE, "run", *options, "--", program)

    def traced():
        return (Recording(path).info["trace"] or {}).get("events", 0)

    for count, total in ((1000, 1000), (199_000, 200_000)):
        do(run, f"call {count}")
        wait_until(lambda n=total: traced() >= n, "they are written")
    (trace,) = path.glob("*.tst")
    size = trace.stat().st_size
    disk.fill()
    do(run, "short 300")
    assert re.search(r"stopped at .* \(No space left on device\); profiling went on", end(run))
    info = Recording(path).info
    assert info["timer_calls"] == {"call": 200_000, "short": 300} and not info["warnings"]
    assert 1000 <= info["trace"]["events"] < 200_000 and trace.stat().st_size < size
    tausample("export", path, "--format", "chrome", "--to", 0.001, "-o", "trace.json")


def test_a_full_disk_at_the_start_is_refused_and_at_the_copy_keeps_the_spool(bpf, program, start):
    disk = Disk(start, "256k")
    options = "-o", "disk/out", "--spool", "spool"
    run = start(*disk.prefix, *TAUSAMPLE, "run", *options, "--", program)
    do(run, "call 3")
    disk.fill()
    assert re.search("Cannot copy the spool.*No space left", end(run))
    assert Recording(disk.path / "out").warning("still in its spool")
    assert calls(next(Path("spool").iterdir())) == {"call": 3}
    refused = tausample("run", "-o", "disk/more", "echo", "ran", prefix=disk.prefix, status=125)
    assert "No space left" in refused.stderr and not refused.stdout
    assert sorted(os.listdir(disk.path)) == ["ballast", "out"]


def test_a_bad_cache_or_no_home_costs_only_time(folder, build):
    def run(name, *variables):
        command = (
            *tuned(("symbolize.names.lines", "_LEAST_CACHED_BYTES", 1)),
            "run",
            "-o",
            name,
            program,
        )
        homeless = "env", "-u", "HOME", "-u", "XDG_CACHE_HOME", *variables
        result = subprocess.run([*user, *homeless, *command], capture_output=True, text=True)
        assert result.returncode == 0 and "error" not in result.stderr, result.stderr
        (file,) = reader.read(name)
        assert "inner" in {scope.function for each in file.names.values() for scope in each}

    # One that the password file lacks too.
    user = [re.sub(r"id=\d+", "id=54321", word) for word in as_ordinary_user()]
    program, cache = build("simple.c", "-static"), folder / "cache"
    run("first", f"XDG_CACHE_HOME={cache}")
    entries = list((cache / "tausample").iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[::-1])
    entry.parent.chmod(0o500)
    run("damaged", f"XDG_CACHE_HOME={cache}")
    entry.parent.chmod(0o700)
    run("homeless")


@pytest.fixture
def held_open():
    with contextlib.ExitStack() as cleanup:

        def held_open(fd):
            assert fd >= 0
            cleanup.callback(os.close, fd)
            return fd

        yield held_open


def named_object(held_open, objects, kind, name):
    """It stays in the kernel, with its counts, when its collector has ended."""
    library, name_offset = ctypes.CDLL("libbpf.so.1"), {"prog": 64, "map": 24}[kind]
    for number in (int(number) for each, number in objects if each == kind):
        fd = held_open(getattr(library, f"bpf_{kind}_get_fd_by_id")(number))
        info = ctypes.create_string_buffer(name_offset + 16)
        library.bpf_obj_get_info_by_fd(fd, info, ctypes.byref(ctypes.c_uint32(len(info))))
        if info[name_offset:].rstrip(b"\0") == name:
            return fd


def cpu_seconds(target):
    tell(target, "clock 0")
    return float(read_until(target.stdout, "done clock").split()[0])


def test_with_everything_full_each_run_of_the_program_is_accounted_for(
    bpf, program, start, held_open
):
    held_open(ctypes.CDLL("libbpf.so.1").bpf_enable_stats(0))
    target = start(program)
    do(target, "call 0")
    small = tuned(("bpf.slots", "MAX_SLOTS", 256), ("bpf.sizes", "_BUFFERED_SECONDS", 0))
    options = "-o", "out", "--pid", target.pid, "-F", 10000, *PROBE
    recorder = start(*small, "record", *options)
    read_until(recorder.stderr, "Ctrl-C stops")
    objects = kernel_objects(recorder.pid)
    sampler = named_object(held_open, objects, "prog", b"ts_sample")
    state = libbpf.Map(named_object(held_open, objects, "map", b"ts_state"), 1).view(layouts.STATE)
    recorder.send_signal(signal.SIGSTOP)
    os.waitpid(recorder.pid, os.WUNTRACED)
    do(target, "short 1000", "spin 700")
    recorder.send_signal(signal.SIGCONT)
    recorder.send_signal(signal.SIGINT)
    messages = recorder.communicate()[1]
    assert recorder.returncode == 0, messages
    do(target, "call 1")
    end(target)

    info = Recording("out").info
    samples, counters = info["samples"], info["counters"]
    runs = int(procfs.fields(f"/proc/self/fdinfo/{sampler}")["run_cnt"])
    skipped = counters["samples_skipped"]
    assert samples["taken"] + samples["lost"] + skipped == runs - state["samples_of_others"][0]
    assert samples["taken"] > 0 and skipped > 0
    assert f"Samples skipped: {skipped:,}." in messages
    assert info["timer_calls"]["step"] + counters["timer_calls_lost"] == 1000
    assert f"or waits, because their table was full: {counters['timer_calls_lost']:,}." in messages


def test_what_the_kernel_skips_shows_as_unexplained_time(bpf, program, start):
    target = start(program)
    do(target, "call 0")
    recorder = bpf.attach(start, target.pid, "-o", "out", "-F", 10000)
    before = cpu_seconds(target)
    do(target, "copy 1000")
    truth = cpu_seconds(target) - before
    end(target)
    assert recorder.wait() == 0
    recording = Recording("out")
    samples = recording.info["samples"]
    missing, total = map(float, re.findall(r"\d+\.\d+", recording.warning("are in no sample")))
    assert samples["lost"] == 0 and total == pytest.approx(truth, abs=0.02)
    assert missing == pytest.approx(truth - samples["taken"] / 10000, abs=0.02)


def calls_in(printed):
    found = re.findall(r"(\w+): ([\d,]+) calls", printed)
    return {name: int(count.replace(",", "")) for name, count in found}


def recorded():
    (file,) = reader.read("out")
    return file, Counter(thread.name for thread in file.threads.values())


def assert_all_or_counted(found, expected, file, messages):
    """An ordinary user's rings are small, so on a busy machine the perf backend may lose some."""
    counts = [file.status.counters.get(n, 0) for n in ("mapping_records_lost", "timer_calls_lost")]
    if file.header.backend == "perf" and any(counts):
        assert (Counter(expected) - Counter(found)).total() <= sum(counts)
        assert all(f": {count:,}." in messages for count in counts if count)
    else:
        assert {name: found[name] for name in expected} == expected


def test_thousands_of_threads_with_few_descriptors(profiler, program, start):
    run = start(*FEW_DESCRIPTORS, *profiler.prefix, *TAUSAMPLE, "run", "-o", "out", "--", program)
    do(run, "live 2000", "short 20000")
    messages, (file, threads) = end(run), recorded()
    assert file.status.ended == "the program ended"
    assert_all_or_counted(threads, {"faults": 1, "live": 2000, "short": 20000}, file, messages)
    assert_all_or_counted(calls_in(messages), {"live": 2000, "short": 20000}, file, messages)


def test_attaching_to_thousands_of_threads_with_few_descriptors(profiler, program, start):
    target = start(*profiler.prefix, program)
    do(target, "live 2000")
    tell(target, "churn 0")
    profiler.prefix = [*FEW_DESCRIPTORS, *profiler.prefix]
    recorder = profiler.attach(start, target.pid, "-o", "out")
    tell(target, "short 20000")
    read_until(target.stdout, "done churn\ndone short\n")
    end(target)
    messages = recorder.communicate()[1]
    assert recorder.returncode == 0, messages
    file, threads = recorded()
    left_out = file.status.counters.get("threads_passed_over", 0)
    assert threads["live"] > 0 and threads["live"] + left_out == 2000
    assert (f"descriptors: {left_out:,}." in messages) == (profiler.backend == "perf")
    # A thread that was being created at the moment of the attach may keep its creator's name.
    assert threads["faults"] in ((1, 2) if profiler.backend == "perf" else (1,))
    assert_all_or_counted(threads, {"short": 20000}, file, messages)


def test_thousands_of_short_processes(profiler, program, start):
    """The collector forgets them as it goes, but not what it has to say of them at the end."""
    forgetful = tuned(("sampler.processes.tracker", "_KEPT_THREADS", 1))
    options = ["--no-preload"] if profiler.backend == "perf" else []
    script = f"TAU_THROTTLE=0 /bin/true; exec {program}"
    command = *forgetful, "run", "-o", "out", *options, "--", "sh", "-c", script
    run = start(*FEW_DESCRIPTORS, *profiler.prefix, *command)
    do(run, "fork 2000")
    messages = end(run)
    file, _ = recorded()
    assert_all_or_counted({"processes": len(file.processes)}, {"processes": 2002}, file, messages)
    if profiler.backend == "bpf":
        assert calls_in(messages) == {"child": 2000}
        assert "TAU_THROTTLE: set only inside the program" in messages


def test_more_live_processes_and_libraries_than_descriptors(bpf, program, build, start):
    library = build("plugin.c", "-shared", "-fPIC", "-DNAME=work", "-DFRAME=8")
    for number in range(200):
        shutil.copy(library, f"lib{number}.so")
    limit = 256 + 4 * os.cpu_count()
    command = *TAUSAMPLE, "run", "-o", "out", "-F", 100, *PROBE, "--", program
    run = start("prlimit", f"--nofile={limit}:{limit}", *command)
    do(run, "load 200")
    collector = collector_of(run)

    def libraries_held():
        held = subprocess.run(["ls", "-l", f"/proc/{collector}/fd"], capture_output=True, text=True)
        return len(re.findall(r"/lib\d+\.so", held.stdout))

    wait_until(lambda: libraries_held() <= limit // 4, "the unloaded libraries are closed")
    do(run, "spin 50", "fork 100", f"stay {limit // 2}")
    messages = end(run)
    recording = Recording("out")
    assert not recording.info["counters"].get("timer_processes_refused")
    assert calls()["child"] == 100 + limit // 2
    assert "ulimit -n" in messages
    (file,) = reader.read("out")
    assert "spin" in {scope.function for each in file.names.values() for scope in each}


def test_two_recordings_probe_one_function(bpf, program, start):
    run = start(*TAUSAMPLE, "run", "-o", "out", *PROBE, "--", program)
    do(run, "call 1")
    (pid,) = set(children_of(run.pid)) - {collector_of(run)}
    recorder = bpf.attach(start, pid, "-o", "second", *PROBE)
    do(run, "call 20", "spin 100")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait() == 0
    do(run, "call 300")
    end(run)
    first, second = Recording("out"), Recording("second")
    assert first.calls() == {("call",): 321, ("call", "step"): 321}
    assert second.calls() == {("step",): 20}
    assert first.through("spin").total() > 10 and second.through("spin").total() > 10


class Debugger:
    def __init__(self, start, pid):
        options = "-nx", "-q", "-iex", "set debug-file-directory", "-iex", "set prompt"
        self.process = start("gdb", *options, "-p", pid, stderr=subprocess.STDOUT)
        self.ask("echo")

    def ask(self, *commands):
        tell(self.process, *commands, r"echo answered\n")
        return read_until(self.process.stdout, "answered")


@pytest.mark.parametrize("first", ["recorder", "debugger"])
def test_a_debugger_on_the_target(bpf, program, start, first):
    target = start(program)
    do(target, "call 0")
    debugger = Debugger(start, target.pid) if first == "debugger" else None
    recorder = bpf.attach(start, target.pid, "-o", "out", *PROBE)
    debugger = debugger or Debugger(start, target.pid)
    tell(target, "call 5", "spin 100", "call 2")
    seen = debugger.ask("break spin", "continue", "backtrace", "stepi", "finish")
    assert re.search(r"#0 +spin .*\n#1 .* in main .*Run till exit", seen, re.DOTALL), seen
    read_until(recorder.stderr, "A debugger is on a process with probes")
    debugger.ask("detach")
    read_until(target.stdout, "done call\ndone spin\ndone call\n")
    end(target)
    assert recorder.wait() == 0
    recording = Recording("out")
    assert recording.warning("A debugger is on")
    assert calls() == {"step": 7} and recording.through("spin") and not recording.info["deaths"]
    assert "stopped" in tausample("report", "out", "--view", "tree").stdout
