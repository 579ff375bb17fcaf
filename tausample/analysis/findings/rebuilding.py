"""What the rules about compilers share: the user's hot code, and the wall time of its gains."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tausample.analysis import support_code, user_code
from tausample.analysis.code import builds, built_ins
from tausample.analysis.code.gains import Gain
from tausample.analysis.code.samples import SampledPiece
from tausample.analysis.findings.case import Case
from tausample.analysis.system import critical_path
from tausample.catalog.groups import Group
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import parts
from tausample.profile.measurements import Measurements
from tausample.profile.tree import Site
from tausample.text import python_paths

_MAJOR_SHARE, _LESSER_BYTES = 0.1, 6 << 10
_LEAST_SHARE = 0.01  # of the run, for the mean rank. A smaller gain is not worth a pass over it.
_NEARLY_ALL = 0.9  # of a thread's gain, which the job gains too unless another thread limits it


class Saving(NamedTuple):
    """The wall time that rebuilding could save, the threads that gain most, and the evidence."""

    seconds: float
    threads: list[int]
    evidence: str


def users_pieces(case: Case) -> list[SampledPiece]:
    """Returns the hot pieces in the user's binaries, but for runtimes that are linked into them.

    The end of a run waits for their analysis. So of the lesser pieces it has only those with most
    time for their size.
    """
    sites, frames = case.data.tree.sites, case.user_frames

    def is_users(piece: SampledPiece) -> bool:
        frame = frames[piece.hottest_node]
        if frame == user_code.NO_FRAME or sites[frame].module != piece.piece.module:
            return False
        module = piece.piece.module
        if python_paths.is_interpreter(module) or python_paths.is_library(module):
            return False
        return builds.of_producer(piece.piece.code.producer).family != builds.Family.OTHER

    pieces = list(filter(is_users, case.sampled_pieces))
    major, room, chosen = _MAJOR_SHARE * sum(each.time for each in pieces), _LESSER_BYTES, set()
    for piece in sorted(pieces, key=lambda each: each.piece.code.size / each.time):
        if piece.time < major:
            room -= piece.piece.code.size
        if piece.time >= major or room >= 0:
            chosen.add(piece)
    return [each for each in pieces if each in chosen]


def tunable_loops(case: Case) -> list[SampledPiece]:
    """Returns the optimised loops whose flags the user can change.

    Whoever builds a package chooses its flags for many machines, and may pick kernels at run time.
    """
    return [
        piece
        for piece in users_pieces(case)
        if piece.loop and not piece.piece.code.has_inner_loops
        if not support_code.is_installed(piece.piece.module) and not builds.is_unoptimised(piece)
    ]


def cause(case: Case, piece: SampledPiece) -> Site:
    """Returns the line of a piece's loop, or else the hottest line of the user's that led to it."""
    tree, loop = case.data.tree, piece.loop
    frame = node = int(case.user_frames[piece.hottest_node])
    while loop and loop.line and tree.sites[node].module == loop.module:
        if (tree.sites[node].function, tree.sites[node].file) == (loop.function, loop.file):
            return user_code.as_written(tree, node)._replace(line=loop.line)
        node = tree.parents[node]
    return user_code.as_written(tree, frame)


def _by_thread(part: Measurements, shares: Array, size: int) -> Array:
    threads, nodes, seconds = part.rows["thread"], part.rows["node"], part.rows["exclusive"] / 1e9
    return np.array([np.bincount(threads, seconds * each[nodes], size) for each in shares])


def _mean_share(gains: Sequence[Gain]) -> float:
    return sum(gain.time for gain in gains) / sum(gain.piece.time for gain in gains)


def _cold_code(case: Case, module: str) -> Table:
    """Returns the places in a binary that are in none of `users_pieces`."""
    sites, places = case.data.tree.sites, case.sampled_places
    is_own = np.array([site.module == module and site.group != Group.KERNEL for site in sites])
    is_analysed = np.isin(places["piece"], [each.places["piece"][0] for each in users_pieces(case)])
    return tables.take(places, ~is_analysed & is_own[places["node"]])


def _built_in_shares(case: Case, gains: Sequence[Gain]) -> Table:
    """Returns the nodes of the built-in functions that the code calls, and the share each saves.

    Once inlined, their instructions still run, but at the same time as their caller's. So of the
    two times the shorter is saved.
    """
    tree, piece = case.data.tree, gains[0].piece.piece
    family = builds.of_producer(piece.code.producer).family
    times, callers = case.by_node["exclusive"], defaultdict(list)
    for node in np.flatnonzero(built_ins.calls(tree, piece.module, family) & (times > 0)).tolist():
        callers[tree.sites[case.user_frames[node]].function].append(node)
    left = defaultdict[str | None, float](float)
    for gain in gains:
        function = tree.sites[case.user_frames[gain.piece.hottest_node]].function
        left[function] += gain.piece.time * (1 - gain.stalled) - gain.time
    shares = np.zeros(len(tree))
    for function, nodes in callers.items():
        shares[nodes] = min(left[function] / times[nodes].sum(), 1)
    return {"node": np.flatnonzero(shares), "share": shares[shares != 0]}


def saving(
    case: Case, gains: Sequence[Gain], *, with_cold_code: bool = False, inlines: bool = False
) -> Saving:
    """Returns the wall time that these gains, which are in one binary, add up to.

    With `with_cold_code`, the rest of the binary's code is taken to gain as much as they do.
    `inlines` says that the cure also inlines the calls of built-in functions.
    """
    gaining = [(gain.piece.places, gain.share) for gain in gains]
    if with_cold_code:
        gaining.append((_cold_code(case, gains[0].piece.piece.module), _mean_share(gains)))
    # Of each node's time, the share that is in the code, and the share that is saved.
    shares = np.zeros((2, len(case.data.tree)))
    for places, share in gaining:
        np.add.at(shares[0], places["node"], places["share"])
        np.add.at(shares[1], places["node"], share * places["share"])
    if inlines:
        calls = _built_in_shares(case, gains)
        shares[0, calls["node"]], shares[1, calls["node"]] = 1, calls["share"]
    selected = min(case.duration * case.rank_count * 1e9, case.sampled_places["time"].sum())
    if shares[1] @ case.by_node["exclusive"] <= _LEAST_SHARE * selected:
        return Saving(0.0, [], "")
    size = len(case.data.owners())
    spent, lost = sum(parts.each(case.working, _by_thread, shares, size), np.zeros((2, size)))
    seconds, threads = critical_path.saving(case.data, busy=case.thread_states.work, lost=lost)
    worst = lost.argmax()
    return Saving(seconds, threads, _estimate(spent[worst], lost[worst], seconds))


def _estimate(spent: float, lost: float, seconds: float) -> str:
    """Returns the evidence, from the times of the thread that gains most and the job's gain."""
    factor, is_limited = spent / max(spent - lost, 1e-9), seconds < _NEARLY_ALL * lost
    if not is_limited:  # threads that follow one another add up, and samples can overshoot
        spent *= seconds / lost
    return (
        f"That code takes {spent:.2f} s, and an estimate from its instructions is "
        f"{spent / factor:.2f} s, or {factor:.1f} times as fast"
        f"{'; other threads then take longer than it' if is_limited else ''}."
    )


def and_others(count: int, what: str) -> str:
    """Returns words for the others among so many, as in `, like 2 other hot loops`."""
    return f", like {count - 1} other hot {what}{'s' if count > 2 else ''}" if count > 1 else ""
