"""Turns exports and the viewer's page into short texts that depend only on what they mean."""

import base64
import csv
import gzip
import json
import re
import textwrap
from collections import Counter, defaultdict
from xml.etree import ElementTree

import numpy as np

from support.trace_readers import read_chrome, read_perfetto

_SVG = "{http://www.w3.org/2000/svg}"
_CALLERS = re.compile(r"\.TAU application +(=&gt;|=>).* (=&gt;|=>) ")
_NUMBER_WITH_FRACTION = re.compile(r"(?<![\w.])\d+\.\d{7,}(e[-+]?\d+)?")


def rounded(text):
    """Cuts long fractions to nine digits, since the last ones depend on the order of a sum."""
    return _NUMBER_WITH_FRACTION.sub(lambda number: f"{float(number[0]):.9g}", text)


def _lines(lines):
    return rounded("".join(f"{line}\n" for line in lines))


def _counted(items):
    return [f"  {count} x {item}" for item, count in sorted(Counter(items).items())]


def with_short_paths(text):
    """Replaces the callers in each of TAU's call paths by their number."""
    return _CALLERS.sub(lambda callers: f"({callers[0].count(callers[1])} callers) => ", text)


def of_text(path):
    return with_short_paths(rounded(path.read_text("utf-8")))


def of_tau_files(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    text = "".join(f"==> {path.relative_to(folder)}\n{of_text(path)}" for path in paths)
    return text.replace("<attribute>", "\n<attribute>")


def of_merged_tau_file(path):
    return re.sub(r"(?<!\n)<attribute>", "\n<attribute>", of_text(path))


def of_csv(path):
    """A float that is a whole number is written as one, whichever type pandas gave its column."""
    with path.open(newline="", encoding="utf-8") as file:
        return _lines(",".join(cell.removesuffix(".0") for cell in row) for row in csv.reader(file))


def of_flame_graph(path):
    """Each frame's tooltip and its place, indented by its depth."""
    frames = ElementTree.parse(path).findall(f"{_SVG}g[@id='frames']/{_SVG}g")
    return _lines(
        f"{' ' * int(frame.get('data-depth'))}{frame[0].text} at x={float(frame[1].get('x')):.1f}"
        for frame in frames
    )


def _varint(data, at):
    """The number at a position in a protocol buffer, and the position after it."""
    number = shift = 0
    while True:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return number, at


def _packed_numbers(data):
    numbers, at = [], 0
    while at < len(data):
        number, at = _varint(data, at)
        numbers.append(number)
    return numbers


def _fields(data):
    """A protocol buffer message's values, listed by field number."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = _varint(data, at)
        value, at = _varint(data, at)
        if key & 7 == 2:
            value, at = data[at : at + value], at + value
        fields[key >> 3].append(value)
    return fields


def of_pprof(path):
    """One line for each sample. The field numbers are those of Google's profile.proto."""
    profile = _fields(gzip.decompress(path.read_bytes()))
    strings = [text.decode() for text in profile[6]]

    def pair(message, separator):
        fields = _fields(message)
        return f"{strings[fields[1][0]]}{separator}{strings[fields[2][0]]}"

    functions = {each[1][0]: strings[each[2][0]] for each in map(_fields, profile[5])}
    locations = {
        location[1][0]: [f"{functions[e[1][0]]}:{e[2][0]}" for e in map(_fields, location[4])]
        for location in map(_fields, profile[4])
    }
    lines = [" ".join(pair(kind, "/") for kind in profile[1])]
    for sample in map(_fields, profile[2]):
        frames = [frame for number in _packed_numbers(sample[1][0]) for frame in locations[number]]
        labels = " ".join(pair(label, "=") for label in sample[3])
        lines.append(f"{labels} {_packed_numbers(sample[2][0])} {';'.join(frames[::-1])}")
    return _lines(lines)


def _of_timeline(timeline):
    spans = defaultdict(list)
    for span in timeline.spans:
        spans[span.owner, span.name].append(span)
    lines = [f"processes: {timeline.processes}", "spans by (rank, thread), in nanoseconds:"]
    for (owner, name), group in sorted(spans.items()):
        total, first = sum(s.end - s.start for s in group), min(s.start for s in group)
        lines.append(f"  {owner} {name}: {len(group)} from {first}, for {total}")
    lines.append("samples:")
    lines += _counted(f"{owner} {';'.join(stack[-3:])}" for owner, _, stack in timeline.samples)
    lines.append("messages:")
    lines += (f"  {message}" for message in sorted(timeline.messages))
    lines.append("arrows:")
    lines += _counted(f"{sent.owner} to {got.owner}" for sent, got in timeline.arrows)
    lines.append("gauges:")
    lines += (f"  {key}: {values}" for key, values in sorted(timeline.gauges.items()))
    return _lines(lines)


def of_perfetto(path):
    return _of_timeline(read_perfetto(path))


def of_chrome(path):
    return _of_timeline(read_chrome(path))


def of_otf2(folder):
    """Counts of the records, as OTF2's own Python package reads them."""
    import otf2

    def described(location, event):
        context = getattr(event, "calling_context", None)
        subject = context.region.name if context else getattr(event, "msg_length", "")
        return f"{location.group.name}, {location.name}: {type(event).__name__} {subject}".strip()

    with otf2.reader.open(str(folder / "traces.otf2")) as trace:
        clock = trace.definitions.clock_properties
        heading = f"{clock.trace_length} ticks, at {clock.timer_resolution} a second"
        return _lines([heading, *_counted(described(*pair) for pair in trace.events)])


def page_data(path):
    """The data that a page's scripts get, with lists for its arrays."""
    attachment = re.search(r'<script id="data" type="text/plain">(.*?)</script>', path.read_text())
    text, _, planes = gzip.decompress(base64.b64decode(attachment[1])).partition(b"\n")

    def with_array(fields):
        if "$array" not in fields:
            return fields
        kind, length = np.dtype("<" + fields["$array"]), fields["length"]
        by_significance = np.frombuffer(planes, np.uint8, length * kind.itemsize, fields["start"])
        values = np.frombuffer(by_significance.reshape(kind.itemsize, length).T.tobytes(), kind)
        return [float(f"{x:.6g}") for x in values] if kind.kind == "f" else values.tolist()

    return json.loads(text, object_hook=with_array)


def _flattened(name, value):
    if isinstance(value, dict) and value:
        for key, part in value.items():
            yield from _flattened(f"{name}.{key}", part)
    elif isinstance(value, list) and any(isinstance(part, dict) for part in value):
        for index, part in enumerate(value):
            yield from _flattened(f"{name}[{index}]", part)
    else:
        line = rounded(f"{name.lstrip('.')} = {json.dumps(value, ensure_ascii=False)}")
        yield from textwrap.wrap(line, 160, subsequent_indent="    ", break_on_hyphens=False)


def of_page(path):
    return _lines(_flattened("", page_data(path)))
