"""Hot loops whose floating-point work is scalar, although vectors could do it much faster."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tausample.analysis.code import builds, gains, mix, vector_form
from tausample.analysis.code.builds import Build
from tausample.analysis.code.gains import Gain
from tausample.analysis.code.samples import SampledPiece
from tausample.analysis.code.vector_form import VectorForm
from tausample.analysis.findings import rebuilding
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.analysis.system import critical_path

_SWITCHES_OFF = (
    "-fno-tree-vectorize",
    "-fno-tree-loop-vectorize",
    "-fno-vectorize",
    "-no-vec",
)


class _Cure(NamedTuple):
    """What would have a loop vectorised. Loops with the same cure make one finding."""

    module: str
    build: Build
    is_fortran: bool
    is_for_baseline: bool
    has_reduction: bool
    sets_errno: bool

    @classmethod
    def of(cls, piece: SampledPiece, form: VectorForm) -> "_Cure":
        build, decoded = builds.of_producer(piece.piece.code.producer), piece.decoded
        suffix = os.path.splitext((piece.loop and piece.loop.file) or "")[1]
        has_wider = decoded.core.vector_bytes > decoded.core.baseline_bytes
        return cls(
            module=piece.piece.module,
            build=build,
            is_fortran=suffix.lower().startswith(".f"),
            is_for_baseline=decoded.is_for_baseline and has_wider,
            has_reduction=form.has_scalar_reduction,
            sets_errno=form.sets_errno,
        )

    @property
    def advice(self) -> str:
        build = self.build
        switched_off = [flag for flag in build.flags if flag in _SWITCHES_OFF]
        has_tried = build.level in ("3", "fast") and not switched_off
        wanted = {
            "-O3": build.level not in ("3", "fast"),
            build.native_flag: self.is_for_baseline,
            "-fno-math-errno": self.sets_errno and not self.has_reduction,
            "-ffast-math": self.has_reduction,
        }
        flags = " ".join(flag for flag, is_wanted in wanted.items() if is_wanted)
        changes = [f"with {flags}"] if flags else []
        changes += (f"without {flag}" for flag in switched_off)
        rebuild = f"Build it {' and '.join(changes)}"
        directive = "!$omp simd" if self.is_fortran else "#pragma omp simd"
        if self.has_reduction:
            return (
                f"{rebuild}, which reorders the sum and so changes its rounding; "
                f"`{directive} reduction` with -fopenmp-simd allows that for this loop alone."
            )
        mark = f"put `{directive}` before it (with -fopenmp-simd), if its turns are independent"
        if has_tried and not self.sets_errno:
            return f"{rebuild}, and {mark}." if changes else f"{mark[0].upper()}{mark[1:]}."
        return f"{rebuild}; should it stay scalar, {mark}."


def _is_remainder(piece: SampledPiece) -> bool:
    """Whether the compiler has vectorised a loop, and this copy runs where that one cannot."""
    return any(mix.is_vector_arithmetic(each) for copy in piece.decoded.copies for each in copy)


def _gains_by_cure(case: Case) -> dict[_Cure, list[Gain]]:
    found = defaultdict(list)
    for piece in rebuilding.tunable_loops(case):
        form = vector_form.of_loop(piece)
        if form is None or _is_remainder(piece):
            continue
        # A compiler may multiply in vectors, and then add up their elements one by one.
        if not form.has_scalar_reduction and mix.widest_vector([piece]):
            continue
        if gain := gains.by_vectors(piece, form, case.sampled_pieces, case.busy_cpus):
            found[_Cure.of(piece, form)].append(gain)
    return found


def find(case: Case) -> Iterator[Finding]:
    for cure, found in _gains_by_cure(case).items():
        first = max(found, key=lambda gain: gain.time).piece
        seconds, threads, evidence = rebuilding.saving(case, found)
        lanes = first.decoded.core.vector_bytes // mix.widest_element(first)
        others = rebuilding.and_others(len({gain.piece.loop for gain in found}), "loop")
        work = "adds up its results" if cure.has_reduction else "works on its numbers"
        yield Finding(
            code="not_vectorised",
            seconds=seconds,
            cause=rebuilding.cause(case, first),
            ranks=critical_path.ranks_of(case.data, threads),
            message=f"This loop {work} one at a time{others}, where vectors hold {lanes}.",
            evidence=evidence,
            advice=cure.advice,
        )
