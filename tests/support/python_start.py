"""Records a Python's first moments. The collector is stopped meanwhile, so BPF is on its own."""

import os
import signal

from support.commands import MPIRUN, TAUSAMPLE
from support.recording import Recording
from support.sessions import collector_of
from support.waiting import read_until

# Walks are rationed, but the first sleep earns the second one its walk.
SLEEP = "import time; time.sleep(0.02); time.sleep(0.02)"
_GATED = "sh", "-c", 'echo ready; read go <gate; "$@"; echo done', "sh"


def record_unseen(start, *command, prefix=(), as_two_ranks=False):
    os.mkfifo("gate")
    os.chmod("gate", 0o644)
    launcher, count = (MPIRUN, 2) if as_two_ranks else ((), 1)
    options = "--backend", "bpf", "-o", "out"
    with open("gate", "r+b", buffering=0) as gate:
        run = start(*prefix, *TAUSAMPLE, "run", *options, "--", *launcher, *_GATED, *command)
        _read_each(run, "ready", count)
        collector = collector_of(run)
        os.kill(collector, signal.SIGSTOP)
        try:
            gate.write(b"\n" * count)
            _read_each(run, "done", count)
        finally:
            os.kill(collector, signal.SIGCONT)
    assert run.wait() == 0, run.stderr.read()
    return Recording("out")


def _read_each(run, word, count):
    seen = ""
    while seen.count(word) < count:
        seen += read_until(run.stdout, word)


def has_lost_mappings(recording):
    """Their ring takes those of the whole machine, so other programs may have filled it."""
    return bool(recording.info["counters"].get("mapping_records_lost"))


def check_first_line(recording, ranks=1):
    """Requires each rank to have a wait on the line of SLEEP."""
    waits = recording.table[recording.table["kind"] == "blocked"]
    asleep = {
        rank
        for node, rank in zip(waits["node"], waits["rank"], strict=True)
        for each in recording.ancestry(node)
        if (each.group, each.file, each.line) == ("python", "<string>", 1)
    }
    assert len(asleep) == ranks or has_lost_mappings(recording), recording.info_text
