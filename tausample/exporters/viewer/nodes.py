"""The call tree and its names, as the page holds them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tausample.analysis import code_kinds, user_code
from tausample.analysis.overview import node_parts
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.exporters.names import (
    binary_tags,
    function_name,
    marked_name,
    marks,
    plain_name,
    row_name,
    site_name,
)
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, Site, Tree
from tausample.text.cpp_names import in_brief
from tausample.text.printable import printable
from tausample.text.python_paths import short_path

_LONGEST_NAME = 60
_LONGEST_PARSED = 10_000
_CONSTRUCT = re.compile(r"^OpenMP_(?:Sync_Region_|Work_)?([A-Za-z]+)\w* ")
_INNERMOST_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")


def depth_first_numbers(tree: Tree, used: Iterable[Array]) -> Array:
    """Numbers the used nodes and their ancestors so that each subtree is a range. Others get -1."""
    is_used = np.zeros(len(tree), bool)
    for nodes in used:
        is_used[nodes] = True
    children: list[list[int]] = [[] for _ in tree.sites]
    for node in range(len(tree) - 1, ROOT, -1):
        if is_used[node] or children[node]:
            children[tree.parents[node]].append(node)
    order, to_visit = [], [ROOT]
    while to_visit:
        order.append(to_visit.pop())
        to_visit += children[order[-1]]
    numbers = np.full(len(tree), -1)
    numbers[order] = np.arange(len(order))
    return numbers


def short_name(site: Site) -> str:
    """Returns a name without parameters, and without template arguments if it is still long."""
    if site.traits.is_named_by_position:
        return site_name(site, whole_paths=False)
    if site.group == Group.PYTHON and (site.function or "").startswith("<"):
        return plain_name(site)
    name, replaced = in_brief(function_name(site)[:_LONGEST_PARSED]), 1
    while replaced and len(name) > _LONGEST_NAME and "::" in name:
        name, replaced = _INNERMOST_ARGUMENTS.subn("\0", name)
    if site.group == Group.OPENMP:  # or a narrow cell would show nothing of the function
        name = _CONSTRUCT.sub(r"\1 ", name)
    name = name.replace("\0", "<…>")
    return f"{name}()" if site.traits.is_call else name


def by_function(site: Site) -> Site:
    """Returns one key for all the lines of a function. Timers and loops keep their position."""
    is_whole = site.kind in (TIMER, CONTEXT) or site.group == Group.LOOP
    return (site if is_whole else site._replace(line=0, file=None))._replace(guessed=False)


def _as_subject(site: Site) -> Site:
    """Returns one key for a function, whether it calls or computes, and is inlined or not."""
    kind = SAMPLE if site.kind == UNWIND else site.kind
    return by_function(site)._replace(
        kind=kind, group=Group.USER if site.group == Group.INLINED else site.group
    )


def _whole_name(site: Site) -> str:
    return row_name(site, whole_paths=True) + marks(site)


def subject_name(site: Site) -> str:
    """Returns the whole name of the page's row for a timer, or for all the lines of a function."""
    return _whole_name(_as_subject(site))


def _site(site: Site, files: dict[str, int], tag: str) -> dict[str, Any]:
    place = short_path(site.file or site.module or "") if site.function else ""
    if site.file and site.line:
        place += f":{site.line}"
    return {
        "kind": site.kind,
        "group": site.group,
        "name": short_name(site),
        "whole": _whole_name(site),
        "place": printable(place) + marks(site) + tag,
        "file": files.get(site.file or "", -1),
        "line": site.line,
    }


def described(data: Measurements, numbers: Array, files: list[str]) -> dict[str, Any]:
    """Returns the tree in the order of `numbers`.

    Each node has its own site, and coarser ones for the views that merge nodes.
    """
    tree, indices = data.tree, dict[Site, int]()
    order = np.argsort(numbers)[np.count_nonzero(numbers < 0) :]

    def index(site: Site) -> int:
        return indices.setdefault(site, len(indices))

    own = np.array([index(tree.sites[node]) for node in order.tolist()])
    sites = list(indices)
    coarser = {
        "line": np.array([index(site._replace(guessed=False)) for site in sites])[own],
        "function": np.array([index(by_function(site)) for site in sites])[own],
        "subject": np.array([index(_as_subject(site)) for site in sites])[own],
    }
    uses_samples = code_kinds.splits_by_samples(data)
    added_to, taken_from = node_parts.attribution(data, uses_samples=uses_samples)
    frames = user_code.frames(data)[order]
    file_numbers = {file: number for number, file in enumerate(files)}
    tags = binary_tags(list(map(marked_name, indices)), [site.module for site in indices])
    return {
        "sites": [_site(site, file_numbers, tag) for site, tag in zip(indices, tags, strict=True)],
        "siteOf": {"exact": own, **coarser},
        "parents": np.concatenate([[-1], numbers[np.array(tree.parents)[order[1:]]]]),
        "owners": code_kinds.owners(data)[order],
        "userFrames": np.where(frames == user_code.NO_FRAME, -1, numbers[frames]),
        "addedTo": added_to[order],
        "takenFrom": taken_from[order],
        "splitsBySamples": uses_samples,
    }
