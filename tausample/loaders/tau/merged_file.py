"""Reads tauprofile.xml, which is a run of XML documents with NUL bytes between them."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tausample.errors import TausampleError
from tausample.loaders.tau import numbers
from tausample.loaders.tau.finding import ThreadId, malformed, opened
from tausample.profile.listings import Listing

_LARGEST_FILE = 4 << 30
_PIECE = 1 << 20
_DEEPEST = 32
_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>\n]*>")
_EVERY_THREAD = "*"
_WITH_TEXT = ("name", "value", "group", "interval_data", "atomic_data")


@dataclass
class _Element:
    """An XML element that is still open."""

    tag: str
    attributes: dict[str, str]
    line: int
    texts: dict[str, str] = field(default_factory=dict)  # of its children


class _Reader:
    """Collects the threads, definitions and values of a merged file as expat reports them."""

    def __init__(self, path: Path) -> None:
        self._path, self._parser = path, expat.ParserCreate()
        self._open: list[_Element] = []
        self._text: list[str] = []
        self._thread_ids: dict[str, tuple[ThreadId, int]] = {}  # by XML id, with the line
        self._metadata: dict[str, dict[str, str]] = defaultdict(dict)
        self._described = _EVERY_THREAD
        # By thread id, tag and id: a name and a group.
        self._defined: dict[tuple[str, str, str], tuple[str, str]] = {}
        self._listings: dict[str, Listing] = {}
        self._metrics: list[str] = []
        self._parser.buffer_text = True
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._parser.CharacterDataHandler = self._text.append

    def _problem(self, text: str, line: int = 0) -> TausampleError:
        return malformed(self._path, line or self._parser.CurrentLineNumber, text)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) == 1 and tag != "profile_xml":
            raise self._problem(f"expected <profile_xml>, but found <{tag[:40]}>")
        if len(self._open) > _DEEPEST:
            raise self._problem(f"elements lie more than {_DEEPEST} deep")
        self._open.append(_Element(tag, attributes, self._parser.CurrentLineNumber))
        self._text.clear()
        if tag == "thread":
            self._start_thread(attributes)
        elif tag == "profile":  # snapshots are cumulative, so the last replaces the others
            empty = Listing([], [], np.zeros((0, 0)), [], np.zeros((0, 5)))
            self._listings[self._thread_of(self._open[-1])] = empty

    def _start_thread(self, attributes: dict[str, str]) -> None:
        words = [attributes.get(name, "") for name in ("node", "context", "thread")]
        if "id" not in attributes or not all(re.fullmatch("[0-9]{1,9}", word) for word in words):
            raise self._problem("<thread> needs an id, and numbers for node, context and thread")
        thread, thread_id = attributes["id"], (int(words[0]), int(words[1]), int(words[2]))
        # TAU writes the metadata that all threads share once, under a repeat of the first thread.
        self._described = _EVERY_THREAD if thread in self._thread_ids else thread
        self._thread_ids.setdefault(thread, (thread_id, self._parser.CurrentLineNumber))

    def _thread_of(self, element: _Element) -> str:
        if element.tag != "profile" or element.attributes.get("thread") not in self._thread_ids:
            raise self._problem("these values belong to no thread that the file has defined")
        return element.attributes["thread"]

    def _end(self, tag: str) -> None:
        element = self._open.pop()
        text = "".join(self._text) if tag in _WITH_TEXT else ""
        self._text.clear()
        name = sys.intern(element.texts.get("name", ""))
        if len(name) > numbers.LONGEST_NAME:
            raise self._problem(f"the name is over {numbers.LONGEST_NAME >> 10} KB, the limit")
        if tag == "attribute" and any(each.tag == "thread" for each in self._open):
            self._metadata[self._described][name] = sys.intern(element.texts.get("value", ""))
        elif tag in ("metric", "event", "userevent"):
            thread = self._open[-1].attributes.get("thread", _EVERY_THREAD)
            key = thread, tag, element.attributes.get("id", "")
            self._defined[key] = name, element.texts.get("group", "")
        elif tag in ("interval_data", "atomic_data"):
            self._take_values(element, text)
        elif tag in _WITH_TEXT:
            self._open[-1].texts[tag] = text

    def _definition(self, thread: str, tag: str, id: str, line: int) -> tuple[str, str]:
        found = self._defined.get((thread, tag, id)) or self._defined.get((_EVERY_THREAD, tag, id))
        if found is None:
            raise self._problem(f"no {tag} has the id '{id[:20]}'", line)
        return found

    def _take_values(self, element: _Element, text: str) -> None:
        thread, is_timers = self._thread_of(self._open[-1]), element.tag == "interval_data"
        if text.count("\n") > numbers.MOST_ROWS + 1:
            raise self._problem(numbers.TOO_MANY_ROWS, element.line)
        names, groups, rows = [], [], []
        for line, words in enumerate(map(str.split, text.split("\n")), element.line):
            if words:
                tag = "event" if is_timers else "userevent"
                name, group = self._definition(thread, tag, words[0], line)
                names.append(name)
                groups.append(group)
                rows.append((line, words[1:]))
        listing = self._listings[thread]
        if not is_timers:
            events = numbers.event_values(self._path, rows)
            self._listings[thread] = listing._replace(event_names=names, events=events)
            return
        ids = element.attributes.get("metrics", "").split()
        metrics = [self._definition(thread, "metric", id, element.line)[0] for id in ids]
        self._metrics = self._metrics or metrics
        if metrics != self._metrics or not all(metrics) or not 0 < len(set(metrics)) == len(ids):
            raise self._problem("each thread needs the same metrics, each once", element.line)
        values = numbers.timer_values(self._path, rows, metrics)
        self._listings[thread] = listing._replace(names=names, groups=groups, values=values)

    def _parse(self) -> None:
        # Inside an element there can be no DOCTYPE, and so no entity to expand or fetch.
        self._parser.Parse("<blocks>")
        size = untagged = 0
        with opened(self._path) as file:
            while piece := file.read(_PIECE):
                untagged = 0 if "<" in piece else untagged + len(piece)
                if size > _LARGEST_FILE or untagged > numbers.LONGEST_TEXT:
                    raise TausampleError(
                        f"{self._path} is past the limits: {_LARGEST_FILE >> 30} GB in all, and "
                        f"{numbers.LONGEST_TEXT >> 20} MB for one thread.",
                        "`paraprof --dump` splits it into a file for each thread.",
                    )
                text = piece if size else _DECLARATION.sub(r"\1", piece)
                self._parser.Parse(text.replace("\0", ""))
                size += len(piece)
        if len(self._open) > 1:
            raise self._problem(f"the file ends here, inside <{self._open[-1].tag[:40]}>")
        self._parser.Parse("</blocks>", True)

    def read(self) -> tuple[list[str], list[numbers.Thread]]:
        try:
            self._parse()
        except expat.ExpatError as error:
            problem = f"this is not XML as TAU writes it: {expat.ErrorString(error.code)}"
            raise self._problem(problem, error.lineno) from error
        threads: dict[ThreadId, numbers.Thread] = {}
        for thread, (thread_id, line) in self._thread_ids.items():
            if thread not in self._listings or not self._listings[thread].values.shape[1]:
                raise self._problem("this thread has no values", line)
            if thread_id in threads:
                raise self._problem("an earlier thread has the same numbers", line)
            metadata = self._metadata[_EVERY_THREAD] | self._metadata[thread]
            metadata.pop("Metric Name", None)
            threads[thread_id] = numbers.Thread(thread_id, metadata, self._listings[thread])
        if not threads:
            raise self._problem("the file ends here, before any thread")
        return self._metrics, [threads[thread_id] for thread_id in sorted(threads)]


def read(path: Path) -> tuple[list[str], list[numbers.Thread]]:
    """Returns the names of the file's metrics, and its threads in order."""
    return _Reader(path).read()
