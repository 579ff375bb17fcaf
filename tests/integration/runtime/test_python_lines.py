"""Python's lines in the heap's paths, in I/O and in crashes, against what the scripts say."""

import json

import pytest
from support import ROOT, line_of, tausample

PYTHON, SCRIPTS = "/usr/bin/python3", ROOT / "tests/programs/python"


@pytest.fixture(scope="module")
def callee(build):
    return build("python/callee.c", "-shared", "-fPIC")


def python_lines(path):
    return [[file, line] for _, file, line in path if (file or "").endswith(".py")]


def test_blocks_have_their_lines_and_whole_paths(perf):
    recording = perf.run(PYTHON, SCRIPTS / "heap_lines.py", options=["--memory"], rate=None)
    ledger = {int(size): entry for size, entry in json.loads(recording.result.stdout).items()}
    heap = recording.profile.heap

    def rows(kind, size):
        file, line = ledger[size]["path"][-1]
        return heap[(heap["kind"] == kind) & (heap["file"] == file) & (heap["line"] == line)]

    for size, entry in ledger.items():
        allocated = rows("allocate", size)
        if size == 2_000_003:  # through a function of ctypes, which also makes a type
            assert size <= allocated["bytes"].sum() < size + 100_000
        else:
            assert allocated["count"].sum() == entry["count"], size
            assert allocated["bytes"].sum() == entry["count"] * size
    for kind, size in (("peak", 48_000_000), ("leak", 777_001), ("leak", 555_001)):
        (row,) = rows(kind, size).itertuples()
        assert row.bytes == size and python_lines(row.path) == ledger[size]["path"]

    (path,) = rows("leak", 777_001)["path"]
    names = [function for function, _, _ in path]
    assert (names[0], names[-1]) == ("<module>", "leak_in_callback")
    assert any("qsort" in (name or "") for name in names)
    assert not any(name.startswith(("Py", "_Py")) for name in filter(None, names))
    in_tree = rows("leak", 1_003)
    assert in_tree["count"].sum() == 512 and len(in_tree) == 4  # one turn of the recursion
    leaks = heap[heap["kind"] == "leak"]
    assert leaks["bytes"].sum() - (777_001 + 555_001 + 512 * 1_003) < 50_000


def test_a_fork_and_a_shutdown_do_not_harm_a_thread_that_allocates(perf, callee):
    script = SCRIPTS / "daemon_at_exit.py"
    heap = perf.run(PYTHON, script, callee, options=["--memory"], rate=None).profile.heap
    allocated = heap[heap["kind"] == "allocate"]
    in_c = allocated[allocated["function"] == "allocate_forever"]
    assert set(in_c["line"]) == {line_of("python/callee.c", "allocates")}
    in_child = heap[(heap["kind"] == "in use") & (heap["bytes"] == 3_000_001)]
    assert in_child["line"].tolist() == [line_of("python/daemon_at_exit.py", "in the child")]


def test_no_python_leaves_the_heap_native(perf):
    options = ["--memory", "--no-python"]
    heap = perf.run(PYTHON, SCRIPTS / "heap_lines.py", options=options, rate=None).profile.heap
    (path,) = heap[(heap["kind"] == "peak") & (heap["bytes"] == 48_000_000)]["path"]
    assert "_PyEval_EvalFrameDefault" in [name for name, _, _ in path] and not python_lines(path)


def test_the_io_view_names_the_line_that_reads(bpf, folder):
    (folder / "reads.py").write_text(
        "import os, time\n"
        "zeros, end = os.open('/dev/zero', os.O_RDONLY), time.thread_time() + 0.2\n"
        "while time.thread_time() < end:\n"
        "    os.read(zeros, 100_000)\n"
    )
    recording = bpf.run(PYTHON, "reads.py", options=["--io"])
    assert "<module> [{reads.py} {4}]" in tausample("report", recording.path, "--view", "io").stdout


def test_a_crash_names_the_python_lines_above_it(bpf, callee):
    # With --memory the process waits for the collector, which has then told BPF of the interpreter.
    recording = bpf.run(PYTHON, SCRIPTS / "crash.py", callee, options=["--memory"], status=139)
    in_c = f"store (callee.c:{line_of('python/callee.c', 'faults')})"
    update = f"update (crash.py:{line_of('python/crash.py', 'calls C')})"
    module = f"<module> (crash.py:{line_of('python/crash.py', 'calls update')})"
    for text in (recording.result.stderr, recording.info_text):
        assert f"in {in_c}, called from {update}" in text
        assert (
            f"{update} {module}" in " ".join(text.split())
            and "_PyEval" not in text.split("crash ")[-1]
        )
