"""A scaling study as charts in one HTML file."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from tausample.exporters import files
from tausample.exporters.page import document
from tausample.exporters.text_compare import short_name, size_names
from tausample.printable import printable
from tausample.profile.comparing.scaling import ScalingStudy
from tausample.profile.comparing.versions import LEAST_SHARE
from tausample.profile.tree import SAMPLE

_COLOURS = 9  # the series in base.css
_LONGEST_NAME = 2000


def _records(table: pd.DataFrame) -> Any:
    """With null for NaN."""
    texts = table.map(lambda value: printable(value) if isinstance(value, str) else value)
    return json.loads(texts.to_json(orient="records", double_precision=15))


def _series(name: str, values: "pd.Series[float]", front: str = "") -> dict[str, Any]:
    names = {"name": name[:_LONGEST_NAME], "short": short_name(name)[:_LONGEST_NAME]}
    return {key: printable(front + text) for key, text in names.items()} | {"seconds": list(values)}


def export(study: ScalingStudy, weak: bool, path: Path) -> None:
    parts = [_series(str(n), each) for n, each in study.breakdown.iloc[:, :_COLOURS].items()]
    if study.breakdown.shape[1] > _COLOURS:
        parts.append(_series("[other]", study.breakdown.iloc[:, _COLOURS:].sum(axis=1)))
    large = study.correlations[study.correlations["largest_share"] >= LEAST_SHARE]
    events = [
        _series(name, study.events[kind, name], "[SAMPLE] " * (kind == SAMPLE))
        | {"correlation": None if pd.isna(correlation) else correlation}
        for kind, name, correlation, _ in large.itertuples(index=False)
    ]
    title = f"{'Weak' if weak else 'Strong'} scaling"
    data = {
        "title": title,
        "runs": _records(study.runs.assign(size=size_names(study.runs))),
        "setup": [[printable(str(a)), list(map(printable, v))] for a, v in study.setup.items()],
        "parts": parts,
        "events": events,
        "memory": _records(study.memory),
    }
    with files.text_file(path) as file:
        file.write(document.self_contained(title, ["scaling.js"], [], data))
