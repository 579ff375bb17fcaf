"""The call tree and its names, as the page holds them."""

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from tausample.cpp_names import in_brief
from tausample.exporters.names import THROTTLED, function_name, row_name, site_name
from tausample.exporters.page import code_kinds
from tausample.printable import printable
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CALLS, CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, Site, Tree
from tausample.tables import Array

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
    """With no parameters, and if it is still long, no template arguments."""
    if site.group in ("loop", "file", "module"):
        return site_name(site, whole_paths=False)
    name, replaced = in_brief(function_name(site)[:_LONGEST_PARSED]), 1
    while replaced and len(name) > _LONGEST_NAME and "::" in name:
        name, replaced = _INNERMOST_ARGUMENTS.subn("\0", name)
    if site.group == "openmp":  # or a narrow cell would show nothing of the function
        name = _CONSTRUCT.sub(r"\1 ", name)
    return name.replace("\0", "<…>") + "()" * (site.group in CALLS)


def by_function(site: Site) -> Site:
    is_whole = site.kind in (TIMER, CONTEXT) or site.group == "loop"
    return (site if is_whole else site._replace(line=0, file=None))._replace(guessed=False)


def _as_subject(site: Site) -> Site:
    """One key for a function, whether it calls or computes, inlined or not."""
    kind = SAMPLE if site.kind == UNWIND else site.kind
    return by_function(site)._replace(kind=kind, group=site.group.replace("inlined", "user"))


def _site(site: Site, files: dict[str, int]) -> dict[str, Any]:
    place = os.path.basename(site.file or site.module or "") if site.function else ""
    marks = " (inlined)" * (site.group == "inlined") + " (guessed)" * site.guessed
    marks += THROTTLED * (site.throttled and site.kind == TIMER)
    return {
        "kind": site.kind,
        "group": site.group,
        "name": short_name(site),
        "whole": row_name(site, whole_paths=True) + marks,
        "place": printable(place + f":{site.line}" * bool(site.file and site.line)) + marks,
        "file": files.get(site.file or "", -1),
        "line": site.line,
    }


def described(data: Measurements, numbers: Array, files: list[str]) -> dict[str, Any]:
    """Each node has a site, and coarser ones for the views that merge nodes."""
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
    added_to, taken_from = code_kinds.parts(data)
    file_numbers = {file: number for number, file in enumerate(files)}
    return {
        "sites": [_site(site, file_numbers) for site in indices],
        "siteOf": {"exact": own, **coarser},
        "parents": np.concatenate([[-1], numbers[np.array(tree.parents)[order[1:]]]]),
        "owners": code_kinds.owners(data)[order],
        "addedTo": added_to[order],
        "takenFrom": taken_from[order],
        "splitsBySamples": code_kinds.splits_by_samples(data),
    }
