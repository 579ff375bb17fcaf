"""A flame graph as one SVG file. Its script only adds zooming and search."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import numpy as np

from tausample.analysis import code_kinds, rank_means
from tausample.catalog.groups import Group
from tausample.exporters import files
from tausample.exporters.names import frame_name
from tausample.exporters.python_names import FileTags
from tausample.exporters.tau.tau_rows import as_xml
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, WAITS, Site

# Sizes in pixels.
_WIDTH, _MARGIN, _TOP, _BOTTOM = 1200, 10, 62, 30
_ROW, _LETTER = 17, 7.3  # the height of a frame, and the width of a character
_LEAST_SHARE = 1e-4
_LONGEST_NAME = 1000
_COLOURS = {  # as in the viewer
    "timer": "#e8dfc2",
    "user": "#8db8f2",
    "library": "#86d3c8",
    "Python": "#b5d978",
    "Python library": "#dcebb4",
    "MPI": "#f8bd74",
    "kernel": "#c3a9ec",
    "blocked": "#c3cbd6",
    "preempted": "#f0a0ad",
}


@dataclass
class _Frame:
    """One box of the graph, with the boxes that stand on it."""

    amount: float = 0
    callees: dict[tuple[str, str], "_Frame"] = field(default_factory=dict)  # by name and colour


def _key(site: Site, owner: str, tag: str) -> tuple[str, str]:
    """Returns a frame's name and colour. Frames merge if they have the same caller and key."""
    if site.kind in WAITS:
        prefix = f"[{site.kind.upper()}] " if site.group == Group.CAUSE else ""
        return prefix + frame_name(site) + tag, site.kind
    is_own_timer = site.kind == TIMER and owner == "user"
    return frame_name(site) + tag, "timer" if is_own_timer else code_kinds.colour(site, owner)


def _frames(data: Measurements) -> tuple[_Frame, str | None]:
    """Returns the root frame, and the metric that gives the widths, or None if that is time."""
    tree, own = data.tree, data.by_thread()
    names = [metric.name for metric in data.metrics]
    metric = data.sampled_on if data.sampled_on in names else None
    if names and not own["exclusive"].any():
        metric = metric or names[0]
    column = data.metric_columns[names.index(metric)] if metric else "exclusive"
    amounts = np.bincount(own["node"], own[column], len(tree))
    has_samples = (amounts * tree.is_kind(SAMPLE)).any()
    if not has_samples:  # then a timer ran for as long as it did not wait
        np.subtract.at(amounts, tree.timers(), amounts * tree.is_kind(*WAITS))
    amounts = np.maximum(amounts, 0) * tree.is_kind(SAMPLE if has_samples else TIMER, *WAITS)
    inside = amounts.tolist()
    for node in range(len(tree) - 1, ROOT, -1):
        inside[tree.parents[node]] += inside[node]
    frames, owners = {ROOT: _Frame(inside[ROOT])}, code_kinds.owners(data)
    tags = FileTags(tree)
    for node, parent, site in tree.below_root():
        if inside[node] and site.kind == CONTEXT:
            frames[node] = frames[parent]
        elif inside[node]:
            key = _key(site, code_kinds.OWNERS[owners[node]], tags.of(site))
            frames[node] = frames[parent].callees.setdefault(key, _Frame())
            frames[node].amount += inside[node]
    return frames[ROOT], metric


def _laid_out(root: _Frame) -> Iterator[tuple[int, float, str, str, float]]:
    """Yields the depth, start, name, colour and amount of each frame that is wide enough."""
    to_visit = [(0, 0.0, ("all", "timer"), root)]
    while to_visit:
        depth, start, key, frame = to_visit.pop()
        yield depth, start, *key, frame.amount
        for key, callee in sorted(frame.callees.items(), key=lambda each: each[0]):
            if callee.amount >= _LEAST_SHARE * root.amount:
                to_visit.append((depth + 1, start, key, callee))
            start += callee.amount


def _label(name: str, width: float) -> str:
    """Returns as much of a name as fits in `width` pixels."""
    room = int((width - 6) / _LETTER)
    if len(name) <= room:
        return name
    return name[: room - 2] + ".." if room > 3 else ""


def _svg(data: Measurements) -> Iterator[str]:
    root, metric = _frames(rank_means.Summary(data).data)
    frames, total, room = list(_laid_out(root)), root.amount or 1, _WIDTH - 2 * _MARGIN
    height = _TOP + _ROW * (1 + max(frame[0] for frame in frames)) + _BOTTOM
    programs = dict.fromkeys(path.rpartition("/")[2] for path in data.threads["executable"])
    title = as_xml(", ".join(list(programs)[:3]))
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="100%" '
        f'font-family="monospace" font-size="12" data-margin="{_MARGIN}" data-letter="{_LETTER}">\n'
        "<style>#frames g,.button{cursor:pointer} #frames g:hover rect{stroke:#000}"
        " .found rect{fill:#f06ae0} .caller{opacity:.5} .hidden{display:none}</style>\n"
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        f'<text x="{_MARGIN}" y="22" font-size="16">{title}</text>\n'
        f'<g id="buttons" class="hidden" text-anchor="end" transform="translate({room} 22)">'
        '<text id="reset" class="button" x="-90">Reset (Esc)</text>'
        '<text id="search" class="button" x="10">Search (/)</text></g>\n'
        f'<text id="matched" text-anchor="end" x="{_WIDTH - _MARGIN}" y="46"/>\n'
        f'<text id="details" x="{_MARGIN}" y="{height - 10}"/>\n'
    )
    used = {frame[3] for frame in frames}
    left = _MARGIN
    for colour in (each for each in _COLOURS if each in used):
        yield f'<rect x="{left}" y="35" width="12" height="12" fill="{_COLOURS[colour]}"/>'
        yield f'<text x="{left + 16}" y="46">{colour}</text>\n'
        left += max(100, round(len(colour) * _LETTER) + 32)
    yield '<g id="frames">\n'
    for depth, start, whole_name, colour, amount in frames:
        name = whole_name if len(whole_name) <= _LONGEST_NAME else whole_name[:_LONGEST_NAME] + ".."
        x, width = _MARGIN + room * start / total, room * amount / total
        y = height - _BOTTOM - _ROW * (depth + 1)
        size = f"{amount:,.0f} {metric}" if metric else f"{amount / 1e6:,.3f} ms"
        yield (
            f'<g data-depth="{depth}" data-start="{start / total:.9f}" '
            f'data-share="{amount / total:.9f}" data-name="{as_xml(name)}">'
            f"<title>{as_xml(f'{name} ({size}, {amount / total:.2%})')}</title>"
            f'<rect x="{x:.2f}" y="{y}" width="{width:.2f}" height="{_ROW - 1}" rx="2" '
            f'fill="{_COLOURS[colour]}" stroke="#fff" stroke-width=".3"/>'
            f'<text x="{x + 3:.2f}" y="{y + 12}">{as_xml(_label(name, width))}</text></g>\n'
        )
    script = resources.files(__package__).joinpath("flamegraph.js").read_text("utf-8")
    yield f"</g>\n<script><![CDATA[\n{script}]]></script>\n</svg>\n"


def export(data: Measurements, path: Path) -> None:
    with files.text_file(path) as file:
        file.writelines(_svg(data))
