"""Debian's stock kernels. Emulation is slow, so the guests only record, and the host checks."""

import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import guest
import pytest
from guest import KERNELS
from support import ROOT, TAUSAMPLE, Recording

SECONDS = 600
SCRIPT = """
export PATH=/usr/bin:/bin HOME=/run TMPDIR=/run BCC_KERNEL_SOURCE={headers} PYTHONPATH={root}
record() {{ {tausample} run -F 100 -o "share/$@"; }}
cp share/{{kernel,files,crashes,served}} .
uname -r
# Reading the C library's DWARF would take much of the time.
[ ! -d /usr/lib/debug ] || mount -t tmpfs none /usr/lib/debug
# The first is an ordinary user's, who gets the right to read the checkout and nothing else.
printf 'kprobes = ["vfs_*"]\\ntracepoints = ["syscalls:*"]' >policy
coproc {tausample} daemon --policy policy 2>&1
read -u $COPROC
install -m 4755 -o 60002 /usr/bin/id setuid
chmod 777 .
setpriv --reuid=60001 --regid=60001 --clear-groups \\
    --inh-caps=+dac_read_search --ambient-caps=+dac_read_search \\
    {tausample} run -F 100 -o everything --probe kernel:write_all --metrics page-faults \\
    --kprobe vfs_write --tracepoint syscalls:sys_enter_write:count -- \\
    sh -c './kernel writes 1000; ./kernel pages 2000; ./kernel phases
    ./setuid; echo hide work | ./served'
kill $COPROC_PID
cp -r everything share
mount -t cgroup2 none /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/small && echo 8M >/sys/fs/cgroup/small/memory.max
# BCC needs tracefs in its usual place.
mount -t debugfs none /sys/kernel/debug
# With --no-preload, the programs for MPI's uprobes are loaded too.
record bcc --trace --no-ebs --no-blocked --no-preload --bcc {example} -- \\
    env LD_PRELOAD={root}/tausample/runtime/libtausample.so ./kernel tcp 80
# The command names no Python, so some programs for its frames are loaded on need.
export INTERPRETER={python}
# As a kernel that was built without kprobes.
mount -t tmpfs none /sys/devices/kprobe
record io --trace --io --kprobe vfs_write -- sh -c './kernel writes 1000; ./files ways
    ./crashes store raise; ./crashes store exit
    $INTERPRETER -IS -c "$0"
    echo 0 >/sys/fs/cgroup/small/cgroup.procs; exec dd if=/dev/zero of=/dev/null bs=64M count=1' \\
    $'import time\\ndef spin():\\n  while time.thread_time() < 4: sum(range(999))\\nspin()'
"""

pytestmark = pytest.mark.timeout(2 * SECONDS)


@pytest.fixture(scope="session")
def shares(kernel_work, served, build, tau_flags, open_folder):
    others = [build(source, *tau_flags["cflags"]) for source in ("files.c", "crashes.c")]

    def boot(version):
        folder, share = guest.prepare(KERNELS[version]), open_folder / version
        share.mkdir()
        for program in (kernel_work, served.path, *others):
            shutil.copy(program, share)
        paths = {
            "headers": folder / "headers",
            "example": ROOT / "examples/tcp_sends.c",
            "root": ROOT,
            "python": sys.executable,
        }
        words = {name: shlex.quote(str(path)) for name, path in paths.items()}
        script = SCRIPT.format(tausample=shlex.join(TAUSAMPLE), **words)
        assert guest.run(folder, share, script, SECONDS).startswith(f"{version}.")
        return share

    with ThreadPoolExecutor() as guests:
        return dict(zip(KERNELS, guests.map(boot, KERNELS), strict=True))


@pytest.fixture(params=KERNELS)
def recorded(request, shares):
    print((shares[request.param] / "log").read_text())
    return lambda name: Recording(shares[request.param] / name)


def calls(recording):
    return recording.calls(metric="TIME")


def test_samples_have_whole_stacks(recorded):
    recording = recorded("everything")
    assert recording.info["backend"] == "bpf" and recording.info["samples"]["lost"] == 0
    stacks = recording.through("compute")
    assert stacks.total() > 20 and all("main" in stack for stack in stacks)


def test_the_daemon_drops_a_setuid_program_and_one_that_hides(recorded):
    recording = recorded("everything")
    assert recording.warning("setuid or unreadable: 2.") and not recording.through("in_kernel")
    assert "/run/setuid" not in set(recording.profile.threads["executable"])


def test_a_sleep_is_blocked_time_with_its_stack(recorded):
    recording = recorded("everything")
    waits = recording.table.query("kind == 'blocked' and function == 'nap' and metric == 'TIME'")
    assert waits["inclusive"].sum() == pytest.approx(0.5, rel=0.1)


def test_a_kprobe_nests_under_its_system_call_and_a_uprobe(recorded):
    counts = calls(recorded("everything"))
    assert counts["writing", "write_all", "sys_write", "vfs_write"] == 1000
    assert (
        sum(
            n
            for path, n in counts.items()
            if path[:2] == ("writing", "write_all") and path[-1] == "syscalls:sys_enter_write"
        )
        == 1000
    )


def test_faults_are_timed_and_counted(recorded):
    recording = recorded("everything")
    assert calls(recording)["outer", "touching", "page_fault"] == pytest.approx(2000, rel=0.01)
    rows = recording.table.query("kind == 'timer' and function == 'touching' and metric != 'TIME'")
    assert rows["inclusive"].sum() == pytest.approx(2000, rel=0.01)


def test_fentry_stands_in_for_kprobes(recorded):
    assert calls(recorded("io"))["writing", "sys_write", "vfs_write"] == 1000


def test_calls_are_traced(recorded):
    trace = recorded("io").info["trace"]
    assert trace["events"] > 2000 and trace["lost"] == 0


def test_io_is_counted_by_file(recorded):
    events = recorded("io").profile.events.query("node < 0")
    sums = dict(zip(events["name"], (events["count"] * events["mean"]).round(), strict=True))
    assert sums["Bytes Written <file=/run/stdio>"] == sums["Bytes Read <file=/run/stdio>"] == 70_000
    assert sums["Bytes Read <file=TCP socket to 127.0.0.1>"] == 900
    assert sums["Bytes Read <file=Unix socket>"] == 102 and sums["Bytes Read <file=pipe>"] == 600


def test_a_caught_fault_has_its_stack_and_timer(recorded):
    deaths = recorded("io").info["deaths"][:2]
    assert [death["ending"] for death in deaths] == [None, "exit status 3"]
    for death in deaths:
        assert [frame["function"] for frame in death["stack"][:3]] == ["store", "fail", "main"]
        assert (death["address"], death["timers"]) == (0x1230, ["outer", "failing"])


def test_samples_have_python_frames(recorded):
    recording = recorded("io")
    rows = recording.samples[recording.samples["function"] == "spin"]
    stacks = {tuple((f.function, f.line) for f in recording.frames(node)) for node in rows["node"]}
    assert (("<module>", 4), ("spin", 3)) in stacks
    assert not any("no Python frames" in each for each in recording.info["warnings"])


def test_a_kill_for_lack_of_memory_is_a_crash(recorded):
    (death,) = recorded("io").info["deaths"][2:]
    assert (death["signal"], death["reason"]) == ("SIGKILL", "out of memory") and death["is_crash"]


def test_the_bcc_example(recorded):
    recording = recorded("bcc")
    (event,) = recording.profile.events.query("node > 0").itertuples()
    assert (event.name, event.count, event.mean) == ("TCP bytes sent", 80, 4.5)
    assert recording.ancestry(event.node)[-1].function == "sending"
