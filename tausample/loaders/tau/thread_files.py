"""Reads profile.N.C.T files."""

import html
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tausample.errors import TausampleError
from tausample.loaders.tau import numbers
from tausample.loaders.tau.finding import ThreadId, malformed, opened
from tausample.profile.listings import Listing

_FIRST_LINE = re.compile(r"([0-9]{1,12})\s+templated_functions(?:_MULTI)?_?(.*)")
_COUNT = re.compile(r"([0-9]{1,12})\s+(aggregates|userevents)\b.*")
_GROUP = ' GROUP="'


class _Lines:
    """The lines of one file that are not blank, with the current line's number for errors."""

    def __init__(self, path: Path) -> None:
        with opened(path) as file:
            text = file.read(numbers.LONGEST_TEXT + 1)
        if len(text) > numbers.LONGEST_TEXT:
            raise TausampleError(
                f"{path} is over {numbers.LONGEST_TEXT >> 20} MB, the limit for one thread.",
                "Measure with a lower TAU_CALLPATH_DEPTH.",
            )
        self.path, self.number = path, 1
        self._text, self._end, self._lines = text, 0, re.finditer(r"\S.*", text)

    def next_if_any(self) -> str | None:
        if (match := next(self._lines, None)) is None:
            return None
        self.number += self._text.count("\n", self._end, match.start())
        self._end = match.end()
        return match[0].rstrip()

    def next(self, wanted: str) -> str:
        if (line := self.next_if_any()) is None:
            raise self.problem(f"the file ends here, before {wanted}")
        return line

    def problem(self, text: str) -> TausampleError:
        return malformed(self.path, self.number, text)

    def count(self, line: str, word: str) -> int:
        if not (match := _COUNT.fullmatch(line)) or match[2] != word:
            raise self.problem(f"expected the number of {word}, but found '{line[:60]}'")
        return self.within_limit(int(match[1]))

    def within_limit(self, count: int) -> int:
        if count > numbers.MOST_ROWS:
            raise self.problem(numbers.TOO_MANY_ROWS)
        return count

    def named(self, line: str, wanted: str) -> tuple[str, list[str]]:
        """Splits a row into its quoted name and the words after it.

        Quotes within a name are not escaped, so the name ends at the last quote.
        """
        name, quote, rest = line[1:].rpartition('"')
        if not (line.startswith('"') and quote):
            raise self.problem(f"expected {wanted}, but found '{line[:60]}'")
        if len(name) > numbers.LONGEST_NAME:
            raise self.problem(f"the name is over {numbers.LONGEST_NAME >> 10} KB, the limit")
        return sys.intern(name), rest.split()


def _text_in(markup: str, tag: str) -> str:
    text = markup.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0]
    return sys.intern(text[9:-3] if text.startswith("<![CDATA[") else html.unescape(text))


def _metadata(heading: str) -> dict[str, str]:
    """Returns the metadata in a file's heading.

    No XML parser will do, because some of TAU's releases leave a `&` unescaped.
    """
    return {_text_in(a, "name"): _text_in(a, "value") for a in heading.split("<attribute>")[1:]}


def _timer_rows(lines: _Lines, count: int, columns: int) -> Iterator[tuple[str, str, list[str]]]:
    for index in range(count):
        line = lines.next(wanted := f"row {index + 1} of {count}")
        front, has_group, group = line.rpartition(_GROUP)
        if has_group and not group.endswith('"'):
            raise lines.problem("the row ends inside its group")
        name, words = lines.named(front if has_group else line, wanted)
        if len(words) != columns:
            raise lines.problem(f"the row has {len(words)} numbers, not {columns}")
        yield name, sys.intern(group[:-1]) if has_group else "", words[:4]
        for _ in range(int(words[-1][:12]) if words[-1].isdecimal() else 0):
            lines.next("the single calls that its last row announces")


def _events(lines: _Lines) -> tuple[list[str], list[tuple[int, list[str]]]]:
    for _ in range(lines.count(lines.next("the line `0 aggregates`"), "aggregates")):
        lines.next("its aggregates")
    line = lines.next_if_any()
    count, names, rows = lines.count(line, "userevents") if line else 0, list[str](), []
    while len(names) < count:
        line = lines.next(wanted := f"event {len(names) + 1} of {count}")
        if not line.startswith("#"):
            name, words = lines.named(line, wanted)
            names.append(name)
            rows.append((lines.number, words))
    while line := lines.next_if_any():
        if not line.startswith("#"):
            raise lines.problem(f"there is more after the {count} events that the file announces")
    return names, rows


def _read_file(path: Path, thread_id: ThreadId) -> tuple[str, numbers.Thread]:
    lines = _Lines(path)
    if not (first := _FIRST_LINE.fullmatch(lines.next("the number of rows"))):
        raise lines.problem("expected `N templated_functions`, with which TAU's profiles begin")
    count, heading = lines.within_limit(int(first[1])), lines.next("the heading")
    if not heading.startswith("#"):
        raise lines.problem("expected the heading, `# Name Calls Subrs Excl Incl`")
    if "<metadata>" in heading and "</metadata>" not in heading:
        raise lines.problem("the metadata has no end")
    metadata = _metadata(heading)
    metric = metadata.pop("Metric Name", None) or first[2] or "TIME"
    names, groups, rows = [], [], []
    columns = 6 if "SumExclSqr" in heading[:60] else 5
    for name, group, words in _timer_rows(lines, count, columns):
        names.append(name)
        groups.append(group)
        rows.append((lines.number, words))
    values = numbers.timer_values(path, rows, [metric])
    event_names, events = _events(lines)
    listing = Listing(names, groups, values, event_names, numbers.event_values(path, events))
    return metric, numbers.Thread(thread_id, metadata, listing)


def _side_by_side(listings: list[Listing]) -> Listing:
    """Joins one thread's listings, one for each metric, into a listing of all metrics.

    TAU writes the same rows for each metric, but other tools need not.
    """
    first = listings[0]
    if all(each.names == first.names for each in listings):
        others = (each.values[:, 2:] for each in listings[1:])
        return first._replace(values=np.hstack([first.values, *others]))
    listings = [each.merged() for each in listings]
    groups = {n: g for each in listings for n, g in zip(each.names, each.groups, strict=True)}
    rows = {name: row for row, name in enumerate(groups)}
    values = np.zeros((len(rows), 2 + 2 * len(listings)))
    for number, each in enumerate(listings, 1):
        indices = np.array([rows[name] for name in each.names], np.int64)
        values[indices[:, None], [0, 1, 2 * number, 2 * number + 1]] = each.values
    return first._replace(names=list(groups), groups=list(groups.values()), values=values)


def read(folders: list[dict[ThreadId, Path]]) -> tuple[list[str], list[numbers.Thread]]:
    """Returns the names of the metrics, one for each folder, and the threads in order."""
    metrics: list[str] = []
    threads = []
    for thread_id in sorted({thread_id for folder in folders for thread_id in folder}):
        for folder in (each for each in folders if thread_id not in each):
            name = "profile.{}.{}.{}".format(*thread_id)
            path = next(iter(folder.values())).with_name(name)
            raise TausampleError(
                f"{path} is missing, though another metric has that thread.",
                "Copy it again, or give the folder of one metric.",
            )
        found = [_read_file(folder[thread_id], thread_id) for folder in folders]
        metrics = metrics or [metric for metric, _ in found]
        for folder, expected, (metric, _) in zip(folders, metrics, found, strict=True):
            if metric != expected or Counter(metrics)[metric] > 1:
                raise TausampleError(
                    f"{folder[thread_id]}, line 1: its metric, {metric[:60]}, does not fit the "
                    "others.",
                    "Keep each run's files in a folder of their own.",
                )
        listing = _side_by_side([thread.listing for _, thread in found])
        threads.append(found[0][1]._replace(listing=listing))
    return metrics, threads
