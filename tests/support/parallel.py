"""Runs MPI and OpenSHMEM programs, and compares their own ledgers with the profile."""

from collections import Counter, defaultdict
from pathlib import Path

from support import Recording, read_until

LAUNCHERS = {
    "openmpi": ["mpirun.openmpi", "--oversubscribe"],
    "mpich": ["mpirun.mpich", "-iface", "lo"],
    # Debian's build crashes at exit with its memory hooks on.
    "shmem": ["oshrun", "--oversubscribe", "--mca", "memory", "^patcher"],
}


def launcher(library, ranks):
    return [*LAUNCHERS[library], "-np", ranks]


def attached(profiler, start, library, ranks, program, *options):
    return attached_to(profiler, start, [*launcher(library, ranks), program], ranks, *options)


def attached_to(profiler, start, command, ranks, *options):
    """Attaches to the launcher once every rank waits for the file `go`."""
    job = start(*command, "go")
    seen = ""
    while seen.count("ready") < ranks:
        seen += read_until(job.stdout, "ready")
    recorder = profiler.attach(start, job.pid, "-o", "attached", "--no-throttle", *options)
    Path("go").touch()
    assert job.wait() == 0, job.stderr.read()
    assert recorder.wait() == 0
    return Recording("attached")


class Ledger:
    """See programs/ledger.h."""

    def __init__(self, rank):
        self.calls, self.lines, values = Counter(), Counter(), defaultdict(list)
        for line in Path(f"ledger.{rank}").read_text().splitlines():
            kind, name, number = line.split("\t")
            if kind == "call":
                self.calls[name,] += 1
                self.lines[name, int(number)] += 1
            else:
                values[name].append(int(number))
        self.events = {name: summed_up(each) for name, each in values.items()}


def summed_up(values):
    return len(values), sum(values), min(values), max(values)


def events_of(recording, rank):
    """Count, sum, min and max of the events that are sizes."""
    profile = recording.profile
    events = profile.events.join(profile.threads["rank"], on="thread")
    events = events[(events["rank"] == rank) & (events["node"] < 0)]
    events = events[~events["name"].str.endswith(("(us)", "(MB/s)", "(KB)"))]
    return {
        name: (
            rows["count"].sum(),
            round((rows["count"] * rows["mean"]).sum()),
            rows["min"].min(),
            rows["max"].max(),
        )
        for name, rows in events.groupby("name")
    }


def metadata_of(recording, name):
    """By rank."""
    rows = recording.profile.metadata.join(recording.profile.threads["rank"], on="thread")
    rows = rows[rows["name"] == name]
    return dict(zip(rows["rank"], rows["value"], strict=True))
