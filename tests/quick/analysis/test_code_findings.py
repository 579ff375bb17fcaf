"""not_optimised and not_vectorised, on what gcc makes of small loops, with made-up samples."""

import contextlib
import dataclasses
import json
import random
import re

import pytest
from support import built_code, line_of, tausample
from support.built_code import SECONDS, ZEN, findings

from tausample.analysis.code import builds, gains, mix, vector_form
from tausample.analysis.findings.case import Case
from tausample.loaders.recording.loading import read_measurements
from tausample.symbolize.machine_code import x86_64

SOURCE = "loop_forms/obstacles.c"
SCALAR = ("-O2", "-fno-tree-vectorize")
PREFIXES = (b"", b"\x48", b"\x0f", b"\xf2\x0f", b"\x66\x0f", b"\xc5", b"\xc4", b"\x62\xf1")
LARGE = 1 << 30
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def library(build):
    return lambda *flags: build(SOURCE, "-shared", "-fPIC", *flags)


def is_vector(instructions):
    return any(map(mix.is_vector_arithmetic, instructions))


def test_a_scalar_loop_is_named_by_its_for(library):
    (found,) = findings(library(*SCALAR), "polynomial")
    assert (found.code, found.cause.function) == ("not_vectorised", "polynomial")
    assert found.cause.line == line_of(SOURCE, "the polynomial's loop")
    assert "estimate" in found.evidence
    assert "with -O3 -march=native and without -fno-tree-vectorize" in found.advice


@pytest.mark.parametrize(
    ("function", "flag"),
    [("backwards", "-O3"), ("triad", "-O3"), ("sum", "-ffast-math"), ("roots", "-fno-math-errno")],
)
def test_the_advice_names_the_flag_that_the_loop_needs(library, function, flag):
    (found,) = findings(library(*SCALAR), function)
    assert found.code == "not_vectorised" and flag in found.advice
    assert ("rounding" in found.advice) == (function == "sum")


@pytest.mark.parametrize("flags", [SCALAR, ("-O1",), ("-O2", "-fno-tree-vectorize", "-mavx2")])
@pytest.mark.parametrize(
    "function",
    [
        *("gather", "scatter", "stride", "column", "recurrence", "iteration", "running_sum"),
        *("volatile_sum", "branch", "early_exit", "call", "random_numbers", "long_counter"),
        *("short_loop", "integers"),
    ],
)
def test_a_loop_with_an_obstacle_gets_no_advice(library, flags, function):
    assert not findings(library(*flags), function)


def test_a_loop_that_is_short_beside_the_one_around_it_gets_no_advice(library):
    assert findings(library(*SCALAR), "rows", in_outer_loops=1)
    assert not findings(library(*SCALAR), "rows", in_outer_loops=30)


def test_a_sum_that_is_left_scalar_among_vectors_is_found(library):
    (found,) = findings(library("-O3"), "sum", is_meant=is_vector)
    assert found.code == "not_vectorised" and "omp simd reduction" in found.advice


def test_the_scalar_copy_of_a_vectorised_loop_gets_no_advice(folder, build):
    program = build("loop_forms/forms.c", "-O3", "-shared", "-fPIC")
    assert not findings(program, "scale_overlapping", is_meant=lambda own: not is_vector(own))


def test_memory_limits_the_gain(library):
    assert not findings(library(*SCALAR), "triad", data_bytes=LARGE)
    assert not findings(library(*SCALAR), "triad", data_bytes=None)
    (in_cache,), (in_memory,) = (
        findings(library(*SCALAR), "roots", data_bytes=size) for size in (1000, LARGE)
    )
    assert 0.5 * SECONDS < in_memory.seconds < in_cache.seconds


def test_the_gain_follows_the_processor(library):
    """A division's time is the divider's: as wide as AVX on AMD's cores, and as SSE on Intel's."""
    intel = dataclasses.replace(ZEN, vendor="GenuineIntel")
    without_avx = dataclasses.replace(ZEN, features=())
    for processor, speed_up in (ZEN, 4), (intel, 2), (without_avx, 2):
        (found,) = findings(library(*SCALAR), "quotient", processor=processor)
        assert found.seconds == pytest.approx(SECONDS * (1 - 1 / speed_up), rel=0.01)
        assert ("-march" in found.advice) == bool(processor.features)


def test_vectors_for_an_older_processor(library):
    (found,) = findings(library("-O3", "-march=x86-64"), "quotient", is_meant=is_vector)
    assert found.code == "not_optimised" and "(-march=x86-64)" in found.message
    assert found.seconds == pytest.approx(SECONDS / 2, rel=0.01)


@pytest.mark.parametrize(
    ("function", "flags", "options"),
    [
        ("quotient", ["-march=haswell"], {}),
        ("quotient", ["-g0"], {}),
        ("quotient", [], {"processor": dataclasses.replace(ZEN, features=())}),
        ("quotient", [], {"processor": dataclasses.replace(ZEN, vendor="GenuineIntel")}),
        ("quotient", [], {"module": "/usr/bin/solver"}),
        ("triad", [], {"data_bytes": LARGE}),
        ("intrinsics", [], {}),
        ("quotient_sse2", [], {}),
    ],
)
def test_vectors_that_another_flag_would_not_speed_up(library, function, flags, options):
    assert not findings(library("-O3", *flags), function, is_meant=is_vector, **options)


@pytest.mark.parametrize(
    ("flags", "proof"),
    [
        (["-O0"], "was given -O0"),
        (["-O0", "-gno-record-gcc-switches"], "of its instructions"),
        (["-O0", "-g0"], "of its instructions"),
        (["-O0", "-flto"], "of its instructions"),
    ],
)
def test_unoptimised_code_is_found_and_explains_its_scalar_loops(library, flags, proof):
    (found,) = findings(library(*flags), "polynomial", "triad")
    assert found.code == "not_optimised" and proof in found.message
    assert found.cause.function in ("polynomial", "triad")
    assert "like 1 other hot function:" in found.message
    assert 0.5 * SECONDS < found.seconds < 0.9 * SECONDS


@pytest.mark.parametrize(
    ("callee", "is_inlined"),
    [
        *((name, True) for name in ("sqrt", "__sqrt_finite", "sqrtf32", "__floor_sse41")),
        *((name, False) for name in ("sin", "fmin", "csqrt", "sqrtl")),
    ],
)
def test_optimisation_saves_time_in_the_calls_that_it_inlines(library, callee, is_inlined):
    """The loop's remaining work then overlaps the function's, which takes half of the time."""
    (alone,), (found,) = (findings(library("-O0"), "roots", callee=name) for name in (None, callee))
    assert found.seconds == pytest.approx((SECONDS if is_inlined else alone.seconds) / 2, rel=0.01)
    before, after, factor = map(float, re.findall(r"\d+\.\d+", found.evidence))
    assert before == pytest.approx(SECONDS if is_inlined else SECONDS / 2, abs=0.02)
    assert before - after == pytest.approx(found.seconds, abs=0.02)
    assert before / after == pytest.approx(factor, abs=0.1)


@pytest.mark.parametrize("vendor", ["AuthenticAMD", "GenuineIntel"])
@pytest.mark.parametrize(
    ("name", "function", "flags", "code"),
    [
        ("not_vectorised", "evaluate", SCALAR, "not_vectorised"),
        ("not_vectorised", "evaluate", ["-O3"], "not_optimised"),
        ("not_vectorised", "evaluate", ["-O3", "-march=haswell"], None),
        ("not_vectorised", "evaluate", ["-O3", "-march=icelake-server"], None),
        ("not_optimised", "relax", ["-O0"], "not_optimised"),
        ("not_optimised", "relax", ["-O2"], None),
    ],
)
def test_the_planted_programs_are_clear_cases_on_both_cores(
    build, vendor, name, function, flags, code
):
    program, processor = build(f"planted/{name}.c", *flags), dataclasses.replace(ZEN, vendor=vendor)
    is_meant = is_vector if "-O3" in flags else built_code.every_loop
    found = findings(program, function, processor=processor, is_meant=is_meant)
    assert [each.code for each in found] == ([code] if code else [])
    assert all(each.seconds > 0.45 * SECONDS for each in found)


def test_a_division_gains_less_from_optimisation_than_a_sum(library):
    (quotient,), (total,) = (findings(library("-O0"), name) for name in ("quotient", "sum"))
    assert quotient.seconds < total.seconds / 2


@pytest.mark.parametrize("level", ["-O1", "-O2", "-Os", "-Og"])
@pytest.mark.parametrize("function", ["spills", "counts_in_memory", "volatile_sum", "call"])
def test_optimised_code_that_uses_its_frame_is_not_taken_for_unoptimised(library, level, function):
    assert not findings(library(level, "-g0", "-fno-omit-frame-pointer"), function)


@pytest.mark.parametrize(
    ("producer", "family", "level"),
    [
        ("GNU C17 12.2.0 -mtune=generic -march=x86-64 -g", "GNU", "0"),
        ("GNU Fortran2008 13.1.0 -g -O0 -Ofast", "GNU", "fast"),
        ("GNU C++17 12.2.0 -O", "GNU", "1"),
        ("GNU C17 12.2.0", "GNU", None),
        ("GNU GIMPLE 12.2.0 -g -O2 -flto", "GNU", None),
        ("Debian clang version 14.0.6", "LLVM", None),
        ("clang version 18.1.0 -g", "LLVM", None),
        ("clang based Intel(R) oneAPI DPC++/C++ Compiler 2024.0.0 -O3", "INTEL", "3"),
        ("GNU AS 2.40", "OTHER", None),
        ("clang LLVM (rustc version 1.75.0)", "OTHER", None),
    ],
)
def test_what_a_producer_says(producer, family, level):
    build = builds.of_producer(producer)
    assert (build.family.name, build.level) == (family, level)


def test_streamed_ranks_share_their_code_and_follow_a_selection(library):
    recording = built_code.record(library(*SCALAR), "quotient", "gather", ranks=3)

    def found(*options):
        return json.loads(tausample("report", recording, "--json", *options).stdout)["findings"]

    (whole,), (one,) = found(), found("--ranks", 1)
    assert (whole["ranks"], one["ranks"]) == ([0, 1, 2], [1])
    assert whole["seconds"] == pytest.approx(one["seconds"])
    assert whole["seconds"] < SECONDS / 2 and not found("--under", "gather")


def test_any_bytes_can_be_analysed(library):
    """Each piece is the longest start of some random bytes that decodes."""
    case = Case(read_measurements(built_code.record(library(*SCALAR), "triad")))
    (real,), chance, analysed = case.sampled_pieces, random.Random(1), 0
    for _ in range(300):
        code = b"".join(chance.choice(PREFIXES) + chance.randbytes(3) for _ in range(12))
        end = 1
        with contextlib.suppress(x86_64.UndecodableError):
            for address, size, *_ in x86_64.disassemble(code, 0):
                end = address + size
        runs = ((real.piece.code.address, code[:end]),)
        piece = real.piece._replace(code=dataclasses.replace(real.piece.code, runs=runs))
        sampled = dataclasses.replace(real, piece=piece)
        if sampled.decoded.instructions:
            analysed += 1
            assert 0 <= gains.by_optimising([sampled], 1)[0].share < 1
            if form := vector_form.of_loop(sampled):
                gains.by_vectors(sampled, form, [], 1)
    assert analysed > 200
