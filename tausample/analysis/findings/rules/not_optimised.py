"""Hot code that was built without optimisation, or for an older processor than it ran on."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tausample.analysis.code import builds, gains, mix, vector_form
from tausample.analysis.code.gains import Gain
from tausample.analysis.code.samples import SampledPiece
from tausample.analysis.findings import rebuilding
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.analysis.system import critical_path

# How the versions of a function are named if its program picks one of them at run time.
_VERSION = re.compile(r"(?<![a-z])(default|generic|s?sse|prescott|core2|nehalem|neon)", re.I)
_INTRINSICS = ("intrin.h", "arm_neon.h")
_MOST = 0.9  # of a binary's hot code. If so much is unoptimised, so is the rest.
_LEAST_SHARE_IF_SMALL = 0.3  # of the gain, for a small function to be named as the cause


def _by_binary(pieces: Iterable[SampledPiece]) -> dict[str, list[SampledPiece]]:
    found = defaultdict(list)
    for piece in pieces:
        found[piece.piece.module].append(piece)
    return found


def _main_piece(found: list[Gain]) -> SampledPiece:
    """Returns the piece that gains most, unless that is only one of many small functions."""
    least = _LEAST_SHARE_IF_SMALL * sum(gain.time for gain in found)
    telling = [g for g in found if g.time >= least or not gains.would_be_inlined(g.piece)]
    return max(telling or found, key=lambda gain: gain.time).piece


def _proof(piece: SampledPiece) -> str:
    build = builds.of_producer(piece.piece.code.producer)
    if build.level == "0":
        return f"{build.compiler} was given {'-O0' if '-O0' in build.flags else 'no -O'}"
    return f"{builds.frame_share(piece):.0%} of its instructions load or store its variables"


def _unoptimised(case: Case) -> Iterator[Finding]:
    for module, hot in _by_binary(rebuilding.users_pieces(case)).items():
        if not (pieces := list(filter(builds.is_unoptimised, hot))):
            continue
        found = gains.by_optimising(pieces, case.busy_cpus)
        is_all = sum(each.time for each in pieces) >= _MOST * sum(each.time for each in hot)
        seconds, threads, evidence = rebuilding.saving(
            case, found, with_cold_code=is_all, inlines=True
        )
        main = _main_piece(found)
        functions = {rebuilding.cause(case, each)._replace(line=0) for each in pieces}
        others = rebuilding.and_others(len(functions), "function")
        yield Finding(
            code="not_optimised",
            seconds=seconds,
            cause=rebuilding.cause(case, main),
            ranks=critical_path.ranks_of(case.data, threads),
            message=f"It was built without optimisation{others}: {_proof(main)}.",
            evidence=evidence,
            advice=f"Build {os.path.basename(module)} with -O2 or -O3, which go well with -g.",
        )


def _is_left_to_compiler(case: Case, piece: SampledPiece) -> bool:
    """Whether it is the flags that chose a loop's instructions, and not its program."""
    tree, loop = case.data.tree, piece.loop
    sites = [tree.sites[node] for node in set(piece.places["node"].tolist())]
    has_intrinsics = any((site.file or "").endswith(_INTRINSICS) for site in sites)
    is_version = loop and _VERSION.search(loop.function or "")
    return bool(piece.piece.code.producer and not has_intrinsics and not is_version)


def _gain_by_wider_vectors(case: Case, piece: SampledPiece) -> Gain | None:
    decoded = piece.decoded
    if not decoded.is_for_baseline or any(map(mix.is_scalar_arithmetic, decoded.instructions)):
        return None
    if decoded.core.vector_bytes <= decoded.core.baseline_bytes:
        return None
    form = vector_form.of_loop(piece) if _is_left_to_compiler(case, piece) else None
    return form and gains.by_vectors(piece, form, case.sampled_pieces, case.busy_cpus)


def _for_older_processor(case: Case) -> Iterator[Finding]:
    for module, loops in _by_binary(rebuilding.tunable_loops(case)).items():
        found = [gain for each in loops if (gain := _gain_by_wider_vectors(case, each))]
        # A binary that has newer instructions elsewhere picks its kernels at run time.
        if not found or not all(each.decoded.is_for_baseline for each in loops):
            continue
        seconds, threads, evidence = rebuilding.saving(case, found)
        main = _main_piece(found)
        build, core = builds.of_producer(main.piece.code.producer), main.decoded.core
        flag = f" ({build.architecture_flag})" if build.architecture_flag else ""
        others = rebuilding.and_others(len({gain.piece.loop for gain in found}), "loop")
        yield Finding(
            code="not_optimised",
            seconds=seconds,
            cause=rebuilding.cause(case, main),
            ranks=critical_path.ranks_of(case.data, threads),
            message=(
                f"This loop was built for an older processor{flag}{others}, so its vectors have "
                f"{8 * core.baseline_bytes} bits and not {8 * core.vector_bytes}."
            ),
            evidence=evidence,
            advice=(
                f"Build {os.path.basename(module)} with {build.native_flag}, on a node like those "
                "that run it."
            ),
        )


def find(case: Case) -> Iterator[Finding]:
    yield from _unoptimised(case)
    yield from _for_older_processor(case)
