"""TAU's profile.N.C.T files, as pprof, ParaProf and Hatchet read them."""

import functools
import re
import tempfile
import urllib.parse
import zlib
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd

from tausample import tables
from tausample.errors import TausampleError
from tausample.exporters import files
from tausample.exporters.names import row_name
from tausample.printable import printable
from tausample.profile import views
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, ROOT, SAMPLE, TIMER, UNWIND, Site, Tree
from tausample.tables import Table

# pprof crashes on a line of 64 KiB. A path is at most its timers, their context (which repeats
# the last timer), its callers and a sample.
_LONGEST_NAME = 2000
_LONGEST_PATH = {TIMER: 40_000, UNWIND: 56_000}
_LEFT_OUT = Site(UNWIND, "TAU_UNWIND", "[UNWIND] [frames left out]")
_GROUPS = {CONTEXT: "TAU_SAMPLE_CONTEXT", UNWIND: "TAU_UNWIND", SAMPLE: "TAU_SAMPLE"}
_TIMER_GROUPS = {"application": "TAU_UTILITY", "mpi": "MPI"}
_PROFILE_FILE = re.compile(r"profile\.\d+\.\d+\.\d+")
_BRACES = str.maketrans("{}", "()")
_OUR_MARK = "tausample Export"


def _shortened(text: str | None) -> str | None:
    encoded = printable(text or "").encode()
    if len(encoded) <= _LONGEST_NAME:
        return text
    return f"{encoded[:_LONGEST_NAME].decode(errors='ignore')}...{zlib.crc32(encoded):08x}"


def _percent(match: re.Match[str]) -> str:
    return urllib.parse.quote(match[0])


def _as_row(site: Site) -> Site:
    """A site whose function is the row's name and whose group is TAU's."""
    function = _shortened(site.function)
    # Hatchet takes a brace for the start of the position, splits that at spaces, and takes " C "
    # for a language tag.
    if function:
        function = function.translate(_BRACES).replace(" C ", " ::C ")
    file, module = (path and re.sub(r"[\s{}]", _percent, path) for path in (site.file, site.module))
    name = row_name(site._replace(function=function, file=file, module=module), whole_paths=True)
    group = _GROUPS.get(site.kind) or _TIMER_GROUPS.get(site.group, "TAU_DEFAULT")
    # Readers split paths at "=>", which operator<=> contains.
    return Site(site.kind, group, name.replace("=>", "= >"))


def _as_rows(data: Measurements) -> Measurements:
    """Sites of one name become one node, and no path grows too long."""
    lengths, as_row = {ROOT: 0}, functools.cache(_as_row)

    def place(tree: Tree, parent: int, site: Site) -> int:
        if site.kind == CONTEXT:
            row = Site(CONTEXT, _GROUPS[CONTEXT], f"[CONTEXT] {tree.sites[parent].function}")
        else:
            row = as_row(site)
        is_too_long = lengths[parent] > _LONGEST_PATH.get(row.kind, 1 << 30)
        if row.kind == UNWIND and tree.sites[parent] == _LEFT_OUT:
            return parent
        if is_too_long and row.kind == UNWIND:
            row = _LEFT_OUT
        elif is_too_long:
            parent = tree.parents[parent]
        node = tree.child(parent, row)
        lengths[node] = lengths[parent] + len((row.function or "").encode()) + len("  => ")
        return node

    tree, moved = data.tree.rewritten(place)
    tree.sites[ROOT] = _as_row(tree.sites[ROOT])
    return data.moved_to(tree, moved)


def _line(name: str | None, group: str, calls: int, subcalls: int, excl: int, incl: int) -> str:
    times = f"{round(excl / 1000)} {round(incl / 1000)}"
    return f'"{name}" {calls} {subcalls} {times} 0 GROUP="{group}" \n'


def _values(rows: Table) -> Iterator[tuple[int, ...]]:
    # pprof hides a row with no calls, as a timer that began before --from would be.
    rows = rows | {"calls": np.maximum(rows["calls"], 1)}
    return zip(*(rows[name].tolist() for name in ("node", *views.VALUES)), strict=True)


def _path_lines(tree: Tree, rows: Table) -> Iterator[str]:
    paths, has_unwind = {ROOT: tree.sites[ROOT].function}, {ROOT: False}
    for node, *values in _values(tables.take(rows, rows["node"] != ROOT)):
        site, parent = tree.sites[node], tree.parents[node]
        arrow = "  => " if CONTEXT in (site.kind, tree.sites[parent].kind) else " => "
        paths[node] = f"{paths[parent]}{arrow}{site.function}"
        has_unwind[node] = has_unwind[parent] or site.kind == UNWIND
        if site.kind == TIMER:
            group = f"TAU_CALLPATH|{site.group}"
        else:
            group = f"{'TAU_UNWIND|TAU_SAMPLE' if has_unwind[node] else site.group}|TAU_CALLPATH"
        yield _line(paths[node], group, *values)


def _metadata_xml(pairs: dict[str, str]) -> str:
    def text(value: str) -> str:
        lines = (
            escape(printable(line), {'"': "&quot;", "'": "&apos;"}) for line in value.split("\n")
        )
        return "&#xa;".join(line.replace("#", "&#35;") for line in lines)  # it ends the heading

    # Hatchet takes the first value for the metric's name.
    ordered = [("Metric Name", "TIME"), *sorted(pairs.items())]
    attributes = (
        f"<attribute><name>{text(name)}</name><value>{text(value)}</value></attribute>"
        for name, value in ordered
    )
    return f"<metadata>{''.join(attributes)}</metadata>"


def _file_names(threads: pd.DataFrame) -> dict[int, str]:
    """pprof stops at the first gap, so a selection is numbered afresh."""
    numbers = [
        threads["rank"].rank(method="dense"),
        threads.groupby("rank")["process"].rank(method="dense"),
        threads.groupby(["rank", "process"])["number"].rank(method="dense"),
    ]
    return {
        thread: "profile." + ".".join(str(int(number) - 1) for number in place)
        for thread, *place in zip(threads.index.tolist(), *numbers, strict=True)
    }


def _write_all(data: Measurements, folder: Path) -> None:
    totals = data.tree.totals(data.by_thread())
    sites, flat = views.flattened(data.tree, totals)
    threads = data.threads.loc[np.unique(totals["owner"])]
    metadata = data.metadata.groupby("thread")

    def rows_of(table: Table, thread: int) -> Table:
        return tables.take(table, np.arange(*table["owner"].searchsorted([thread, thread + 1])))

    for thread, name in _file_names(threads).items():
        own = _values(rows_of(flat, thread))
        lines = [_line(sites[key].function, sites[key].group, *values) for key, *values in own]
        lines += _path_lines(data.tree, rows_of(totals, thread))
        described = metadata.get_group(thread)
        pairs = dict(zip(described["name"], described["value"], strict=True))
        pairs |= {_OUR_MARK: "1", "Rank": str(threads["rank"][thread])}
        with (folder / name).open("w", encoding="utf-8") as file:
            file.write(f"{len(lines)} templated_functions_MULTI_TIME\n")
            file.write(f"# Name Calls Subrs Excl Incl ProfileCalls # {_metadata_xml(pairs)}\n")
            file.writelines([*lines, "0 aggregates\n"])


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<name>{_OUR_MARK}</name>".encode() in file.readline() + file.readline()


def export(data: Measurements, folder: Path) -> None:
    """An earlier export in the folder is replaced; TAU's own files never are."""
    with files.explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        old = [path for path in folder.iterdir() if _PROFILE_FILE.fullmatch(path.name)]
        if not all(map(_is_ours, old)):
            raise TausampleError(
                f"{folder} holds TAU profiles that tausample did not write.",
                "Give -o a new folder.",
            )
        with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
            _write_all(_as_rows(data), Path(drafts))
            for path in old:
                path.unlink()
            for path in Path(drafts).iterdir():
                path.replace(folder / path.name)
