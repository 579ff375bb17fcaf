"""Google's pprof: a gzipped protocol buffer. The field numbers are those of its profile.proto."""

import functools
import gzip
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tausample.catalog.groups import Group
from tausample.columns.tables import Array, Table
from tausample.exporters import files
from tausample.exporters.names import frame_name
from tausample.exporters.python_names import FileTags
from tausample.profile.measurements import Measurements
from tausample.profile.tree import BLOCKED, CONTEXT, PREEMPTED, ROOT, SAMPLE, TIMER, Site, Tree
from tausample.text.printable import printable

# The fields of Profile that hold messages with ids.
_MAPPING, _LOCATION, _FUNCTION = 3, 4, 5


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(_varint, numbers))


def _message(*fields: tuple[int, int | bytes]) -> bytes:
    """Encodes a message from pairs of a field number and a value."""
    return b"".join(
        _varint(number << 3 | 2) + _varint(len(value)) + value
        if isinstance(value, bytes)
        else _varint(number << 3) + _varint(value)
        for number, value in fields
    )


class _Tables:
    """The profile's strings, mappings, functions and locations, each defined on first use."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._tags = tree, FileTags(tree)
        self._counts = dict.fromkeys((_MAPPING, _LOCATION, _FUNCTION), 0)
        self._strings = {"": 0}
        self._fields: list[bytes] = []
        self.mapping = functools.cache(self._new_mapping)
        self.stack = functools.cache(self._new_stack)
        self._function = functools.cache(self._new_function)
        self._location = functools.cache(self._new_location)

    def string(self, text: str | None) -> int:
        return self._strings.setdefault(text or "", len(self._strings))

    def _define(self, field: int, *fields: tuple[int, int | bytes]) -> int:
        self._counts[field] += 1
        self._fields.append(_message((field, _message((1, self._counts[field]), *fields))))
        return self._counts[field]

    def _new_mapping(self, module: str | None) -> int:
        """Defines a mapping, marked as symbolized so that pprof does not look for its binary."""
        return self._define(_MAPPING, (5, self.string(module)), (7, 1), (8, 1), (9, 1), (10, 1))

    def _new_function(self, name: str, file: str | None) -> int:
        """Defines a function. It has no system name, with which pprof would cut its parameters."""
        return self._define(_FUNCTION, (2, self.string(name)), (4, self.string(file)))

    def _new_location(self, sites: tuple[Site, ...]) -> int:
        names = (_name(site) + self._tags.of(site) for site in sites)
        lines = (
            (4, _message((1, self._function(name, site.file)), (2, site.line)))
            for name, site in zip(names, sites, strict=True)
        )
        return self._define(_LOCATION, (2, self.mapping(sites[-1].module)), *lines)

    def _new_stack(self, node: int) -> bytes:
        """Encodes a node's locations from the leaf: its timers, or its frames below the context."""
        tree, locations, sites = self._tree, [], []
        while node >= ROOT and tree.sites[node].kind != CONTEXT:
            sites.append(tree.sites[node])
            node = tree.parents[node]
            if sites[-1].group != Group.INLINED or tree.sites[node].kind == CONTEXT:
                locations.append(self._location(tuple(sites)))
                sites = []
        return _message((1, _packed(locations)))

    def label(self, key: str, text: str) -> bytes:
        return _message((3, _message((1, self.string(key)), (2, self.string(text)))))

    def definitions(self) -> Iterator[bytes]:
        yield from self._fields
        yield from (_message((6, printable(text).encode())) for text in self._strings)


def _name(site: Site) -> str:
    return f"[{site.function}]" if site.group == Group.CAUSE else frame_name(site)


def _values(data: Measurements, own: Table) -> dict[tuple[str, str], Array]:
    """Returns the columns of values by type and unit.

    Samples lie inside timers, so no type has the values of both.
    """
    is_sample, is_timer = (data.tree.is_kind(kind)[own["node"]] for kind in (SAMPLE, TIMER))
    values = {
        ("samples", "count"): own["calls"] * is_sample,
        ("cpu", "nanoseconds"): own["exclusive"] * is_sample,
    }
    for kind in (BLOCKED, PREEMPTED):
        values[kind, "nanoseconds"] = own["exclusive"] * data.tree.is_kind(kind)[own["node"]]
    values["wall", "nanoseconds"] = own["exclusive"] * is_timer
    values["calls", "count"] = own["calls"] * is_timer
    for metric, column in zip(data.metrics, data.metric_columns, strict=True):
        values[metric.name, "count"] = own[column] * is_sample
        values[f"timed_{metric.name}", "count"] = own[column] * is_timer
    return {key: column for key, column in values.items() if column.any() or key[0] == "calls"}


def _fields(data: Measurements) -> Iterator[bytes]:
    tree, own, ids = data.tree, data.by_thread(), _Tables(data.tree)
    values, timers = _values(data, own), tree.timers().tolist()
    threads = data.threads.data_frame()
    for program in threads["executable"].mode()[:1]:
        ids.mapping(program)  # pprof takes the first mapping for the program
    for kind, unit in values:
        yield _message((1, _message((1, ids.string(kind)), (2, ids.string(unit)))))
    kinds = [kind for kind, _ in values]
    default = next((k for k in (data.sampled_on, "cpu", "wall") if k in kinds), kinds[-1])
    used = data.slices[np.unique(data.rows["slice"])]
    yield _message((10, int(np.ptp(used)) if len(used) else 0), (14, ids.string(default)))
    # The labels are strings, since pprof drops a numeric label that is 0.
    labels = {
        thread: ids.label("rank", str(rank)) + ids.label("thread", f"{process}.{number}")
        for thread, rank, process, number in threads[["rank", "process", "number"]].itertuples()
    }
    timer_label = functools.cache(lambda node: ids.label("timer", _name(tree.sites[node])))
    rows = np.rint(np.column_stack(list(values.values()))).astype(np.int64).tolist()
    for thread, node, row in zip(own["owner"].tolist(), own["node"].tolist(), rows, strict=True):
        if any(row):
            parts = ids.stack(node), _message((2, _packed(row))), labels[thread]
            yield _message((2, b"".join(parts) + timer_label(timers[node])))
    yield from ids.definitions()


def export(data: Measurements, path: Path) -> None:
    with files.binary_file(path) as file:
        file.write(gzip.compress(b"".join(_fields(data)), compresslevel=6, mtime=0))
