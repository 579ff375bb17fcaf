"""Recordings, traces and TAU's profiles, taken on through the commands that read them."""

import contextlib
import gzip
import io
import shutil
import zlib
from pathlib import Path

import tausample as library
from fuzz import seed_recording
from tausample.cli.main import tausample as commands

_VIEWS = (
    "flat",
    "calls",
    "tree",
    "callers",
    "source",
    "time",
    "kernel",
    "mpi",
    "matrix",
    "io",
    "memory",
)
_FORMATS = ("tau", "tau-merged", "folded", "flamegraph", "pprof", "csv", "parquet")
OF_PROFILES = [
    *(f"report --view {view}" for view in _VIEWS),
    *(f"export --format {name} -o out/{name}" for name in _FORMATS),
    *("report", "report --json"),
    *("report --style pprof", "report --view tree --loops --from 0.01 --under main"),
    *("report --view loops", "report --view source --instructions"),
    *("info --json", "view -o out/page.html", "compare in", "load"),
]
OF_TRACES = [
    f"export --format {name} -o out/{name}{selection}"
    for name in ("perfetto", "chrome", "otf2")
    for selection in ("", " --from 0.007 --to 0.085")
]
TAU_WORDS = (
    *(" => ", "[CONTEXT] ", "[SAMPLE] ", "[UNWIND] ", "[SUMMARY] ", "[CALLSITE] ", "[BLOCKED] "),
    *(" [@] ", " [{", "} {", "}]", " : ", " [THROTTLED]", ".TAU application", "UNRESOLVED", "main"),
    *('"', "\n", "&#0;", "&#xd800;", "<![CDATA[", "]]>", "SumExclSqr", "MPI_Send()", "TIME"),
)


def run(line):
    """On the folder `in`. Gives what it prints."""
    name, *options = line.split()
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        if name == "load":
            profile = library.load("in")
            return repr((profile, profile.values, profile.nodes, profile.events, profile.heap))
        commands.main([name, "in", *options], standalone_mode=False)
    return out.getvalue()


def lay_out(files):
    for folder in ("in", "out"):
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder).mkdir()
    for name, data in files.items():
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).write_bytes(data)


def _one_of(choices, data, salt=b""):
    """All of them would take a second. The input decides, so that it can be run again."""
    return choices[zlib.adler32(data + salt) * 2654435761 % (1 << 32) * len(choices) >> 32]


def _read(data):
    run("info")
    run(_one_of(OF_PROFILES, data))


def recording(data):
    other = _one_of(({}, {}, {"other.tsr": seed_recording.recording()}), data, b"nodes")
    lay_out({"node.tsr": data, "node.tst": seed_recording.trace(), **other})
    run("info")
    run(_one_of(OF_PROFILES + OF_TRACES[:4], data))


def trace(data):
    lay_out({"node.tsr": seed_recording.recording(), "node.tst": data})
    run(_one_of(OF_TRACES, data))


def _exported(name):
    lay_out({"node.tsr": seed_recording.recording()})
    run(f"export --format {name} -o out/{name} --ranks 0 --threads 0")
    return Path("out", name)


def tau_seeds():
    ours = (_exported("tau") / "MULTI__TIME/profile.0.0.0").read_bytes()
    return [ours, Path(__file__).with_name("seeds").joinpath("profile.0.0.0").read_bytes()]


def tau_profile(data):
    other = Path(__file__).with_name("seeds").joinpath("profile.0.0.0").read_bytes()
    layouts = (
        {"profile.0.0.0": data},
        {"profile.0.0.0": other, "profile.2.0.0.gz": gzip.compress(data)},
        {"MULTI__A/profile.0.0.0": other.replace(b"TIME", b"A"), "MULTI__B/profile.0.0.0": data},
    )
    lay_out(_one_of(layouts, data, b"files"))
    _read(data)


def merged_seeds():
    return [_exported("tau-merged").read_bytes()]


def tau_merged(data):
    lay_out({"tauprofile.xml": data})
    _read(data)
