"""Python frames in each build of CPython that is supported. `make test-conda` runs this."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import PROGRAMS, python_frames, python_shares, python_start
from support.paths import line_of

from tausample.sampler.processes.files import Files
from tausample.symbolize.python import builds
from tausample.symbolize.python.layouts import LAYOUTS

# The first test of each build also downloads it.
pytestmark = pytest.mark.timeout(900)

BUILDS = {f"3.{minor}{'t' if is_free else ''}": (minor, is_free) for minor, is_free in LAYOUTS}
POINTS = {"bpf": 3, "perf": 5}
SECONDS = 0.6
DEBIAN = Path("/usr")
DEBIAN_LIBRARIES = ("-lexpat", "-lz", "-lm")


@pytest.fixture(params=BUILDS)
def version(request):
    return request.param


@pytest.fixture
def prefix(install, version):
    return install(f"python-{version}")


def headers_of(prefix):
    (header,) = prefix.glob("include/python3*/Python.h")
    return header.parent


def embedding(build, prefix, *flags):
    python = f'-DPYTHON="{prefix}/bin/python3"'
    return build("python/embedding.cpp", f"-I{headers_of(prefix)}", python, *flags)


def shared_library_flags(prefix):
    library = f"-l{headers_of(prefix).name}"
    return "-no-pie", "-fno-pie", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", library


def check_shares(profiler, *python):
    recording = profiler.run(*python, shutil.copy(python_shares.SCRIPT, Path.cwd()), SECONDS)
    python_shares.check(recording, recording.result.stdout, points=POINTS[profiler.backend])
    stacks = recording.through("plain")
    assert {stack[0] for stack in stacks} >= {"<module>", "Thread._bootstrap"}
    assert not any(name.startswith(("Py", "_Py", "_start")) for stack in stacks for name in stack)


def test_the_layout_is_that_of_the_headers(build, prefix, version):
    headers = headers_of(prefix)
    program = build("python/offsets.c", f"-I{headers}", f"-I{headers}/internal/mimalloc")
    lines = subprocess.check_output([program], text=True).splitlines()
    given = {name: int(value) for name, value in map(str.split, lines)}
    layout = LAYOUTS[BUILDS[version]]
    assert layout._asdict() == {name: given.pop(name, 0) for name in layout._fields}
    # What step.h and builds.py take for granted.
    assert given.pop("TEXT_LENGTH") == given.pop("TYPE_BASIC_SIZE") - 16 == layout.object_length
    assert given.pop("COMPACT_AND_ASCII") == 0b11000 << layout.text_kind_shift
    assert given in ({}, {"OWNED_BY_GENERATOR": 1, "OWNED_BY_FRAME_OBJECT": 2})

    said = subprocess.check_output([prefix / "bin/python", "-V"], text=True).split()[1]
    for path in (prefix / "bin/python", *prefix.glob("lib/libpython3.*.so")):
        found = builds.recognise(Files().at_path(str(path)).binary)
        assert (found.version.removesuffix("t"), found.layout) == (said, layout)


def test_lines_are_those_that_it_finds_itself(prefix):
    for modules in ((), python_frames.MODULES[:3]):
        rows = python_frames.line_tables_of(prefix / "bin/python", *modules)
        assert python_frames.check_line_tables(rows)


def test_a_blocked_thread_has_the_frames_that_it_sees_itself(prefix, version):
    for case, seen in python_frames.see_all(prefix / "bin/python").items():
        python_frames.check_stack(seen, case, BUILDS[version][0])


def test_known_shares_are_on_the_right_lines_with_the_right_callers(profiler, prefix):
    check_shares(profiler, prefix / "bin/python")


@pytest.mark.parametrize("version", ["3.9"])
def test_a_shared_libpython_gives_the_same(profiler, prefix, build):
    launcher = build("python/python3.c", f"-I{headers_of(prefix)}", *shared_library_flags(prefix))
    check_shares(profiler, "env", f"PYTHONHOME={prefix}", launcher)


@pytest.mark.parametrize("linking", ["-no-pie -Wl,-z,lazy", "-pie -fpie -Wl,-z,now"])
def test_a_shared_libpython_has_its_first_line(bpf, start, build, linking):
    headers = headers_of(DEBIAN)
    launcher = build("python/python3.c", f"-I{headers}", *linking.split(), f"-l{headers.name}")
    shutil.copy(launcher, "python3")
    command = "env", f"PYTHONHOME={DEBIAN}", "./python3", "-S", "-c", python_start.SLEEP
    python_start.check_first_line(python_start.record_unseen(start, *command))


@pytest.mark.parametrize("linking", ["static", "shared"])
def test_an_embedding_program_keeps_its_own_frames_around_pythons(profiler, build, linking):
    archive = "-no-pie", f"-l:lib{headers_of(DEBIAN).name}.a", *DEBIAN_LIBRARIES
    flags = archive if linking == "static" else shared_library_flags(DEBIAN)
    script = shutil.copy(PROGRAMS / "python/embedded.py", Path.cwd())
    recording = profiler.run(embedding(build, DEBIAN, *flags), script)

    above = ("main", "solver::run_script(char const*)", "<module>", "advance", "host_step")
    from_main = Counter()
    for stack, count in recording.through("host_step").items():
        from_main[stack[stack.index("main") :] if "main" in stack else stack] += count
    hottest = {stack for stack, _ in from_main.most_common(2)}
    assert hottest == {(*above, "plan"), (*above, "solver::smooth(double)")}, from_main
    lines = python_shares.seconds_by_python_stack(recording)
    marked = {line_of("python/embedded.py", mark) for mark in ("# planning", "# stepping")}
    assert {stack[-1][2] for stack, _ in lines.most_common(2)} == marked


def test_an_older_version_gets_native_frames_and_one_note(perf, install):
    script = "import os, time\nos.fork()\nwhile time.thread_time() < 0.1: sum(range(9999))"
    recording = perf.run(install("python-3.8") / "bin/python", "-c", script)
    assert "it is Python 3.8." in recording.warning("No Python frames")
    assert recording.through("_PyEval_EvalFrameDefault")
    assert "python" not in set(recording.profile.nodes["group"])
