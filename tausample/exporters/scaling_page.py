"""A scaling study as charts in one HTML file."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from tausample.analysis.comparing.scaling import ScalingStudy
from tausample.analysis.comparing.versions import LEAST_SHARE
from tausample.exporters import files
from tausample.exporters.text.compare import (
    FACTORS,
    finding_name,
    largest_loss,
    short_name,
    size_names,
)
from tausample.exporters.viewer import document
from tausample.profile.tree import SAMPLE
from tausample.text.printable import printable

_COLOURS = 9  # the series in base.css
_LONGEST_NAME = 2000
_SAMPLED = "[SAMPLE] "
Series = dict[str, Any]


def _records(table: pd.DataFrame) -> Any:
    """Returns a table's rows as JSON's types, with None for NaN."""
    texts = table.map(lambda value: printable(value) if isinstance(value, str) else value)
    return json.loads(texts.to_json(orient="records", double_precision=15))


def _series(name: str, values: "pd.Series[float]", prefix: str = "") -> Series:
    names = {"name": name[:_LONGEST_NAME], "short": short_name(name)[:_LONGEST_NAME]}
    return {key: printable(prefix + text) for key, text in names.items()} | {
        "seconds": list(values)
    }


def _values(table: pd.DataFrame) -> Any:
    return json.loads(table.to_json(orient="values", double_precision=15))


def _give_colours(study: ScalingStudy, parts: list[Series], events: list[Series]) -> None:
    """Gives a name the same colour in every chart, and no other name that colour.

    A name for which no colour is left gets None.
    """
    if study.is_sampled:  # a part of the breakdown is then a function's samples, and not its timer
        sampled = {event["name"] for event in events}
        for part in (each for each in parts if _SAMPLED + each["name"] in sampled):
            part |= {key: _SAMPLED + part[key] for key in ("name", "short")}
    colours: dict[str, int] = {}
    for each in (*parts, *events):
        if each["name"] not in colours and len(colours) < _COLOURS:
            colours[each["name"]] = len(colours)
        each["colour"] = colours.get(each["name"])


def export(study: ScalingStudy, title: str, path: Path) -> None:
    parts = [_series(str(n), each) for n, each in study.breakdown.iloc[:, :_COLOURS].items()]
    if study.breakdown.shape[1] > _COLOURS:
        parts.append(_series("[other]", study.breakdown.iloc[:, _COLOURS:].sum(axis=1)))
    large = study.correlations[study.correlations["largest_share"] >= LEAST_SHARE]
    events = [
        _series(name, study.events[kind, name], prefix=_SAMPLED if kind == SAMPLE else "")
        | {"correlation": None if pd.isna(correlation) else correlation}
        for kind, name, correlation, _ in large.itertuples(index=False)
    ]
    _give_colours(study, parts, events)
    title, factors = printable(title), study.factors[list(FACTORS)]
    seconds = _values(study.finding_seconds.where(study.finding_seconds > 0))
    names = map(printable, map(finding_name, study.findings.itertuples()))
    data = {
        "title": title,
        "runs": _records(study.runs.assign(size=size_names(study.runs))),
        "setup": [[printable(str(a)), list(map(printable, v))] for a, v in study.setup.items()],
        "factors": [
            {"name": name, "depth": len(indent) // 2, "values": values}
            for (indent, name), values in zip(FACTORS.values(), _values(factors.T), strict=True)
            if factors["parallel"].notna().any()
        ],
        "largestLoss": largest_loss(study),
        "findings": [{"name": n, "seconds": s} for n, s in zip(names, seconds, strict=True)],
        "parts": parts,
        "events": events,
        "memory": _records(study.memory),
    }
    with files.text_file(path) as file:
        file.write(document.self_contained(title, ["scaling.js"], [], data))
