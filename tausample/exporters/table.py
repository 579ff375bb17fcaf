"""The profile as one long table, in CSV or Parquet."""

import importlib.util
import re
from pathlib import Path

import pandas as pd

from tausample.analysis.dataframes.profile import Profile
from tausample.errors import TausampleError
from tausample.exporters import files
from tausample.profile.measurements import Measurements
from tausample.text.printable import printable

_OF_THREADS = ["rank", "process", "number", "host"]
_TEXTS = ["host", "kind", "group", "function", "file", "module", "metric"]
# Where commas are decimal points, a spreadsheet starts a cell at each semicolon.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])')


def _table(data: Measurements) -> pd.DataFrame:
    """Returns a row for each thread, node and metric, with the columns that describe them."""
    profile = Profile(data)
    threads, nodes, values = profile.threads[_OF_THREADS], profile.nodes, profile.values
    # As categories, a text is stored and escaped once, however many rows have it.
    threads, nodes, values = (
        part.astype({name: "category" for name in _TEXTS if name in part})
        for part in (threads, nodes, values)
    )
    table = values.join(threads, on="thread").join(nodes, on="node")
    return table[["thread", *threads.columns, "node", *nodes.columns, *values.columns[2:]]]


def _as_cell(text: str) -> str:
    """Escapes a text so that a spreadsheet does not take it for a formula."""
    return _FORMULA.sub(r"\1'", printable(text))


def export_csv(data: Measurements, path: Path) -> None:
    table = _table(data)
    table = table.assign(**{name: table[name].map(_as_cell, na_action="ignore") for name in _TEXTS})
    with files.text_file(path) as file:
        table.to_csv(file, index=False, lineterminator="\n")


def export_parquet(data: Measurements, path: Path) -> None:
    if not importlib.util.find_spec("pyarrow"):
        raise TausampleError("Parquet needs pyarrow.", "Run `pip install pyarrow`.")
    with files.binary_file(path) as file:
        file.write(_table(data).astype(dict.fromkeys(_TEXTS, "string")).to_parquet(index=False))
