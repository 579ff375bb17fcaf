"""Chooses the rows of a tree that are shown, so that it is short and yet reaches its hot spots."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tausample.profile.tree import ROOT


class Pruned(NamedTuple):
    """The nodes to show, with all their ancestors, and how many more a limit has cut."""

    nodes: set[int]
    left_out: int


def hottest_below(parents: Sequence[int], heat: Mapping[int, float]) -> dict[int, int]:
    """Returns, for each node that has one, the hottest of `heat`'s nodes at or beneath it."""
    found: dict[int, int] = {}
    for hot in sorted(heat, key=lambda node: -heat[node]):
        node = hot
        while node >= ROOT and node not in found:
            found[node] = hot
            node = parents[node]
    return found


def pruned(parents: Sequence[int], ends: Iterable[int], limit: int | None) -> Pruned:
    """Returns the paths from the root to `ends`, which are in the order of their importance.

    Paths are taken whole or not at all. The first is taken even if it is longer than `limit`.
    """
    shown: set[int] = set()
    wanted: set[int] = set()

    def new_part(node: int, known: set[int]) -> list[int]:
        path = []
        while node >= ROOT and node not in known:
            path.append(node)
            node = parents[node]
        return path

    for end in ends:
        wanted.update(new_part(end, wanted))
        path = new_part(end, shown)
        if limit is None or not shown or len(shown) + len(path) <= limit:
            shown.update(path)
    return Pruned(shown, len(wanted - shown))
