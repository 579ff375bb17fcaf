"""Code that is moved to other pages at its own address, and generated code in its place."""

import pytest
from support import Recording, has_run, is_whole, line_of, read_until, tausample

from tausample.sampler.processes import address_space, moved_code
from tausample.sampler.processes.files import Files


@pytest.fixture(scope="module")
def moves(build):
    return build("moves.c"), build("moves.c", "-DLIBRARY", "-shared", "-fPIC")


def assert_keeps_its_names(recording):
    driven = recording.through("drive").total()
    named = {s: n for s, n in recording.stacks.items() if has_run(s, "drive", "sweep", "relax")}
    assert sum(named.values()) > 0.8 * driven > 50
    assert all(is_whole(stack) and "main" in stack for stack in named)
    samples = recording.samples
    assert not (samples["module"] == "[generated code]").any()
    lines = samples[samples["function"] == "relax"].groupby("line")["calls"].sum()
    assert lines.idxmax() == line_of("moves.c", "/* in relax")


@pytest.mark.parametrize("how", ["protected", "writable", "remapped", "file"])
def test_a_librarys_moved_code_keeps_its_names_lines_and_stacks(profiler, moves, how):
    assert_keeps_its_names(profiler.run(moves[0], how, moves[1], rate=1000))


def test_so_does_a_part_of_the_program_itself(profiler, moves):
    assert_keeps_its_names(profiler.run(moves[0], "protected", rate=1000))


@pytest.mark.parametrize(
    "how", ["generated", "generated,writable", "generated,unloaded", "generated,unloaded,writable"]
)
def test_generated_code_never_gets_the_names_of_the_library_that_was_there(profiler, moves, how):
    samples = profiler.run(moves[0], how, moves[1], rate=1000).samples
    assert samples[samples["module"] == "[generated code]"]["calls"].sum() > 50
    assert not samples["function"].isin(["sweep", "relax"]).any()


def test_code_that_was_moved_before_the_attach_keeps_its_names(profiler, moves, start):
    program = start(*profiler.prefix, moves[0], "protected", moves[1], "wait")
    read_until(program.stdout, "ready")
    recorder = profiler.attach(start, program.pid, "-o", "out", "-F", 1000)
    program.communicate("\n")
    assert recorder.wait() == 0
    assert_keeps_its_names(Recording("out"))


@pytest.mark.parametrize("how, kind", [("protected", "file"), ("generated,unloaded", "generated")])
def test_where_memory_may_not_be_read_a_copy_is_known_by_its_files_data(
    moves, start, folder, monkeypatch, how, kind
):
    def as_under_yama(path, mode):
        raise PermissionError

    program = start(moves[0], how, moves[1], "wait")
    address = int(read_until(program.stdout, "ready").split()[1], 16)
    monkeypatch.setattr(moved_code, "open", as_under_yama, raising=False)
    files = Files()
    space = moved_code.present_space(program.pid, program.pid, files)
    assert address_space.find(space.mappings, address).file.kind == kind
    files.close()


def test_a_snapshot_names_moved_code(profiler, moves, start):
    program = start(*profiler.prefix, moves[0], "protected", moves[1], "forever")
    read_until(program.stdout, "ready")
    shown = tausample("stacks", "--pid", program.pid, prefix=profiler.prefix).stdout
    assert all(name in shown for name in ("main", "sweep", "relax"))
