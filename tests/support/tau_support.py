"""Writes small profiles in TAU's format, and puts loaded ones in a form that can be compared."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

import tausample as library

APPLICATION = ".TAU application"


def write_profile(folder, rows, events=(), place="0.0.0", metric="TIME", **metadata):
    """A row is a name, calls, subcalls, exclusive and inclusive, and perhaps its groups."""
    attributes = "".join(
        f"<attribute><name>{name.replace('_', ' ')}</name><value>{value}</value></attribute>"
        for name, value in {"Metric_Name": metric, **metadata}.items()
    )
    lines = [
        f"{len(rows)} templated_functions_MULTI_{metric}",
        f"# Name Calls Subrs Excl Incl ProfileCalls # <metadata>{attributes}</metadata>",
    ]
    for name, calls, subcalls, exclusive, inclusive, *group in rows:
        groups = "".join(group) or "TAU_USER"
        lines.append(f'"{name}" {calls} {subcalls} {exclusive} {inclusive} 0 GROUP="{groups}" ')
    lines.append("0 aggregates")
    if events:
        lines += [f"{len(events)} userevents", "# eventname numevents max min mean sumsqr"]
        lines += [f'"{name}" {" ".join(map(str, values))}' for name, *values in events]
    Path(folder).mkdir(parents=True, exist_ok=True)
    (path := Path(folder, f"profile.{place}")).write_text("\n".join(lines) + "\n")
    return path


def paths_of(profile):
    """Each node's path, as a tuple of labels such as `main` and `sample f:3`."""
    paths = {-1: ()}
    for node in profile.nodes.itertuples():
        name = node.function if isinstance(node.function, str) else f"{node.module}"
        front = f"{node.kind} "
        if node.kind == "timer":
            front = "any " if node.group == "any call" else ""
        line = f":{node.line}" if node.line and node.kind not in ("timer", "context") else ""
        paths[node.Index] = (*paths[node.parent], front + name + line)
    return paths


def keyed_rows(profile):
    """With their thread's place, metric and path. Addresses with no name share a key."""
    paths = paths_of(profile)
    for row in profile.values.join(profile.threads, on="thread").itertuples():
        yield ((row.rank, row.process, row.number), row.metric, paths[row.node][1:]), row


def values_of(profile):
    """Calls, subcalls, exclusive and inclusive (in µs), by key."""
    found = {}
    for key, row in keyed_rows(profile):
        scale = 1e6 if row.metric == "TIME" else 1
        values = (row.calls, row.subcalls, row.exclusive * scale, row.inclusive * scale)
        before = found.get(key, (0, 0, 0, 0))
        found[key] = tuple(round(a + b, 3) for a, b in zip(before, values, strict=True))
    return found


def events_of(profile):
    paths, events = (
        paths_of(profile),
        profile.events.join(profile.threads.drop(columns="name"), on="thread"),
    )
    events = events.assign(path=events["node"].map(lambda node: " => ".join(paths[node])))
    keys = ["rank", "process", "number", "name", "path"]
    return events.set_index(keys)[["count", "min", "max", "mean", "deviation"]].sort_index()


def assert_same_profile(one, other):
    one, other = library.load(one), library.load(other)
    assert values_of(one) == values_of(other)
    pd.testing.assert_frame_equal(events_of(one), events_of(other), atol=1e-3)
    pd.testing.assert_frame_equal(one.threads, other.threads)
    pd.testing.assert_frame_equal(one.metrics, other.metrics)
    metadata = [Counter(each.metadata.itertuples(index=False)) for each in (one, other)]
    assert not metadata[0] - metadata[1]


def flat_rows(report):
    """From `report`: calls, subcalls, and exclusive and inclusive milliseconds, by name."""
    number = r" +([\d.,]+)"
    rows = re.findall(rf"^ *[\d.]+{number * 4} +[\d-]+ (.*)$", report, re.MULTILINE)
    values = {name: [float(v.replace(",", "")) for v in values] for *values, name in rows}
    return {name: (*each[2:], *each[:2]) for name, each in values.items()}
