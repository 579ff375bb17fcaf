"""Sizes and peers in the MPI libraries that Debian lacks, and in MPI's standard ABI."""

import re
import subprocess
from collections import Counter

import pytest
from support import ROOT, tausample
from support.messages import BEFORE_THE_LEDGER, check_messages, once
from support.mpi_installations import INTEL_MPI, MPICH_4_3, MPICH_5, MVAPICH_4
from support.parallel import Ledger, attached_to, events_of

# The first test of each library also downloads it.
pytestmark = pytest.mark.timeout(600)

# Their sizes are those of the Fortran compiler's default kinds.
OF_FORTRAN = re.compile(
    r"MPI_2?(LOGICAL|INTEGER|REAL|(DOUBLE_)?COMPLEX|DOUBLE_PRECISION|CHARACTER)"
)


def flags_for(mpi, abi):
    """With MPI_ABI defined, the libraries' mpi.h is the standard's."""
    return ("-w", "-DMPI_ABI", *mpi.flags("mpi_abi")) if abi == "standard" else ("-w", *mpi.flags())


def job_of(mpi, ranks, program):
    return [*mpi.activated, *mpi.mpirun, "-np", ranks, program]


def about_messages(recording):
    return [each for each in recording.complaints if re.search("MPI|essage|imer", each)]


@pytest.mark.parametrize("name", [MPICH_5, INTEL_MPI])
def test_wrappers_read_the_standard_abi(name, mpi_library, perf, build, monkeypatch):
    monkeypatch.setenv("SPARE_ROOM", "1")
    mpi = mpi_library(name)
    program = build("messages.c", *flags_for(mpi, "standard"))
    recording = perf.run(*job_of(mpi, 4, program), rate=None)
    check_messages(recording, once(*BEFORE_THE_LEDGER))
    assert not about_messages(recording)


def test_the_calls_of_mpi_4_in_the_standard_abi(mpi_library, perf, build):
    mpi = mpi_library(MPICH_5)
    recording = perf.run(*job_of(mpi, 2, build("mpi4.c", *flags_for(mpi, "standard"))), rate=None)
    for rank in range(2):
        assert events_of(recording, rank) == Ledger(rank).events


@pytest.mark.parametrize(
    ("name", "abi"),
    [
        (MPICH_4_3, "own"),
        (INTEL_MPI, "own"),
        (MVAPICH_4, "own"),
        (MPICH_5, "own"),
        (MPICH_5, "standard"),
        (INTEL_MPI, "standard"),
    ],
)
def test_uprobes_read_the_librarys_objects(name, abi, mpi_library, bpf, build, start):
    mpi = mpi_library(name)
    job = job_of(mpi, 4, build("messages.c", *flags_for(mpi, abi)))
    recording = attached_to(bpf, start, job, 4)
    check_messages(recording, Counter())
    assert not [each for each in recording.complaints if re.search("left out|missing from", each)]


def predefined_types(mpi):
    header = (mpi.prefix / "include/mpi_abi.h").read_text()
    found = re.findall(r"#define (MPI_\w+) +\(\(MPI_Datatype\)(\w+)\)", header)
    return {name: int(handle, 16) for name, handle in found if name != "MPI_DATATYPE_NULL"}


def test_the_constants_are_those_of_the_header(mpi_library, tmp_path):
    mpi = mpi_library(MPICH_5)
    names = ("NO_OP", "COMM_NULL", "COMM_WORLD", "COMM_SELF", "BYTE", "PROC_NULL")
    claims = [f"(long)MPI_{name} == STANDARD_{name}" for name in names]
    claims += [
        "sizeof(MPI_Status) == STANDARD_STATUS_BYTES && sizeof(MPI_Request) == 8",
        "offsetof(MPI_Status, MPI_SOURCE) == 0 && offsetof(MPI_Status, MPI_TAG) == 4",
        "MPI_IN_PLACE == (void *)1 && !MPI_STATUS_IGNORE && !MPI_STATUSES_IGNORE",
        "MPI_ANY_SOURCE < 0 && MPI_ROOT < 0 && MPI_UNDEFINED < 0",
    ]
    lines = ["#include <assert.h>", "#include <stddef.h>", "#include <mpi_abi.h>"]
    lines += [
        f'#include "{ROOT}/tausample/runtime/{name}.h"'
        for name in ("core/base", "abi/standard_mpi")
    ]
    lines += ["int main(void) {", *(f"assert({claim});" for claim in claims), "}"]
    command = ["gcc", f"-I{mpi.prefix}/include", "-x", "c", "-", "-o", tmp_path / "claims"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    subprocess.run([tmp_path / "claims"], check=True)


def test_uprobes_size_mpichs_pairs(mpi_library, bpf, build, start):
    mpi = mpi_library(MPICH_5)
    pairs = ",".join(
        f"MPI_{name}_INT" for name in ("FLOAT", "DOUBLE", "LONG", "SHORT", "LONG_DOUBLE")
    )
    program = build("predefined_types.c", f"-DTYPES={pairs}", *flags_for(mpi, "own"))
    assert events_of(attached_to(bpf, start, job_of(mpi, 1, program), 1), 0) == Ledger(0).events


def test_uprobes_size_each_predefined_type_or_say_that_it_is_missing(
    mpi_library, bpf, build, start
):
    mpi = mpi_library(MPICH_5)
    known = [name for name in predefined_types(mpi) if not OF_FORTRAN.fullmatch(name)]
    assert len(known) > 55
    types = f"-DTYPES={','.join(known)},MPI_INTEGER"
    program = build("predefined_types.c", types, *flags_for(mpi, "standard"))
    recording = attached_to(bpf, start, job_of(mpi, 1, program), 1)
    sent = "Message size sent to node 0"
    count, total, least, most = Ledger(0).events[sent]
    assert events_of(recording, 0)[sent] == (count - 1, total - 4, least, most)
    assert ": 1." in recording.warning("Messages left out")
    assert not [each for each in recording.complaints if "exact" in each]
    matrix = tausample("report", recording.path, "--view", "matrix").stdout
    assert "Not whole: messages may be missing, because their size could not be read." in matrix
