"""The names of loops, and the findings about compilers, for the code of g++, clang and gfortran."""

from pathlib import Path

import pytest
from support import loop_names
from support.built_code import findings

from tausample.recording import reader

pytestmark = pytest.mark.usefixtures("folder")
OBSTACLES = "loop_forms/obstacles.c"


@pytest.mark.parametrize("level", loop_names.LEVELS)
@pytest.mark.parametrize(
    ("compiler", "name"),
    [
        ("clang", "forms.c"),
        ("g++", "forms.cpp"),
        ("clang++", "forms.cpp"),
        ("gfortran", "forms.f90"),
    ],
)
def test_loops_have_the_lines_of_their_keywords(build, compiler, name, level):
    source = f"loop_forms/{name}"
    loop_names.check(build(source, level, *loop_names.FLAGS, compiler=compiler), source)


@pytest.fixture
def by_clang(build):
    return lambda *flags: build(OBSTACLES, "-shared", "-fPIC", *flags, compiler="clang")


def test_clangs_unoptimised_code_is_told_by_its_shape_or_its_recorded_flags(by_clang):
    (by_shape,) = findings(by_clang("-O0"), "polynomial")
    (by_flags,) = findings(by_clang("-O0", "-grecord-command-line", "-DKEY=secret"), "polynomial")
    assert by_shape.code == by_flags.code == "not_optimised"
    assert "of its instructions" in by_shape.message and "was given -O0" in by_flags.message
    files = [file for path in Path().glob("recording-*") for file in reader.read(path)]
    producers = {piece.producer for file in files for _, piece in file.hot_code[0].pieces}
    assert len(producers) == 2 and not any("secret" in each or "/" in each for each in producers)


def test_clangs_unrolled_loops(by_clang):
    library = by_clang("-O2", "-fno-vectorize", "-fno-omit-frame-pointer")
    for function in "polynomial", "triad", "sum", "roots":
        assert [each.code for each in findings(library, function)] == ["not_vectorised"], function
    for function in "gather", "stride", "recurrence", "iteration", "running_sum", "spills":
        assert not findings(library, function), function


def test_fortran(build):
    def found(*flags):
        return findings(build("loop_forms/forms.f90", "-shared", "-fPIC", *flags), "smooth")

    (unoptimised,), (scalar,) = found("-O0"), found("-O2", "-fno-tree-vectorize")
    assert (unoptimised.code, scalar.code) == ("not_optimised", "not_vectorised")
    assert [each.code for each in found("-O0", "-g0")] == ["not_optimised"]
    assert "GNU Fortran" in unoptimised.message and "!$omp simd" in scalar.advice
