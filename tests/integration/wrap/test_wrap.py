"""`tausample wrap`: timers for any C library, preloaded or linked."""

import os
import subprocess
from pathlib import Path

import pytest
from support import LIBRARIES, PROGRAMS, line_of, tausample
from support.parallel import launcher

HDF5 = ["-I/usr/include/hdf5/serial"]
SHAPES = {(name,): 1 for name in ("nothing", "doubled", "summed", "chooser", "formatted")}


def test_hdf5_preloaded(perf, build):
    program = build("datasets.c", *HDF5, "-lhdf5_serial")
    assert "H5Epush2" in tausample("wrap", "hdf5.h", "--", *HDF5).stderr
    recording = perf.run(program, options=["--wrappers", "hdf5.wrap"])
    assert recording.result.stdout == "22.5\n"
    calls = recording.calls()
    assert calls["H5Dwrite",] == calls["H5Dcreate2",] == calls["H5Literate", "H5Dread"] == 5
    assert calls["H5Fcreate",] == calls["H5Fclose",] == 1
    assert recording.tau_profile().groups["H5Dwrite()"] == "hdf5"


def test_awkward_declarations_preloaded_and_in_a_static_program(perf, build):
    said = tausample("wrap", PROGRAMS / "shapes.h", "-o", "the wrappers").stderr
    assert "wrapped 6 functions" in said and "variadic, with_no_type_name." in said
    library = build("shapes.c", "-w", "-DLIBRARY", "-shared", "-fPIC")
    recording = perf.run(
        build("shapes.c", "-w", library), options=["--wrappers", "the wrappers", "--call-sites"]
    )
    assert recording.calls() == SHAPES and recording.result.stdout == "42 9.75\n"
    site = (
        f"[CALLSITE] nothing [@] [main] [{{shapes.c}} {{{line_of('shapes.c', '	nothing();')}}}]"
    )
    assert site in tausample("report", recording.path, "--view", "flat").stdout

    parts = ["@the wrappers/link", build("shapes.c", "-w", "-DLIBRARY", "-c")]
    for name, flags in (("static", ["-static"]), ("dynamic", [])):
        subprocess.run(["gcc", "-w", *flags, PROGRAMS / "shapes.c", *parts, "-o", name], check=True)
        assert subprocess.check_output([f"./{name}"], text=True) == "42 9.75\n"
        assert perf.run(f"./{name}").calls() == SHAPES


def test_a_linked_mpi_needs_no_privilege(perf):
    tausample("wrap", "mpi.h", env=os.environ | {"CC": "mpicc.mpich"})
    libraries = [LIBRARIES / "libmpich.a", "-lhwloc", "-lucp", "-lucs", "-lm"]
    headers = "-I/usr/include/x86_64-linux-gnu/mpich"
    subprocess.run(["gcc", headers, PROGRAMS / "pair.c", "@mpi.wrap/link", *libraries], check=True)
    recording = perf.run(*launcher("mpich", 2), "./a.out", rate=None)
    names = ("Init", "Comm_rank", "Comm_size", "Finalize")
    assert recording.calls(rank=1) == {(f"MPI_{name}",): 1 for name in names} | {
        ("MPI_Sendrecv",): 3
    }
    assert not [each for each in recording.complaints if "MPI" in each]
    assert "MPI_Sendrecv() in main" in tausample("report", recording.path, "--view", "mpi").stdout


@pytest.mark.parametrize(
    ("arguments", "compiler", "message"),
    [
        (["absent.h"], "gcc", "absent.h: No such file"),
        (["."], "gcc", "is no file"),
        (["class.h"], "gcc", "does not compile as C"),
        (["utf16.h"], "gcc", "utf16.h:1: the header is not UTF-8"),
        (["pasted.h"], "gcc", "such as a no-break space"),
        (["empty.h"], "gcc", "declares no function"),
        (["one.h", "--only", "two*"], "gcc", "matches no function"),
        (["one.h", "-o", "."], "gcc", "holds no wrappers"),
        (["one.h"], "clang", "Set CC to gcc"),
        (["one.h"], "no-such-compiler", "Cannot run"),
    ],
)
def test_refusals(folder, arguments, compiler, message):
    (folder / "utf16.h").write_text("int one(void);\n", "utf-16")
    (folder / "pasted.h").write_text("int\u00a0one(void);\n", "utf-8")
    for name, text in (("class.h", "class A {};"), ("empty.h", ""), ("one.h", "int one(void);")):
        Path(name).write_text(text)
    assert (
        message in tausample("wrap", *arguments, status=2, env=os.environ | {"CC": compiler}).stderr
    )
    assert not list(folder.glob("*.wrap"))


def test_run_refuses_a_folder_with_no_wrappers(folder):
    assert "tausample wrap" in tausample("run", "--wrappers", ".", "true", status=125).stderr
