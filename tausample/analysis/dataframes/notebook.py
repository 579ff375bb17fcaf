"""How profiles and comparisons look in Jupyter."""

import html
from collections.abc import Iterable

import pandas as pd

from tausample.analysis import functions, rank_means
from tausample.analysis.function_table import by_function
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, TIMER
from tausample.text.printable import counted, printable

MOST_ROWS = 10
_LONGEST_NAME = 200


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    return printable(value[:_LONGEST_NAME]) + ("..." if len(value) > _LONGEST_NAME else "")


def as_html(notes: Iterable[str], tables: dict[str, pd.DataFrame]) -> str:
    """Returns HTML with a paragraph for each note, and then the tables under their titles.

    The CSS classes keep MathJax from reading a name with two `$` as a formula.
    """
    parts = [f"<p>{html.escape(printable(note))}</p>" for note in notes]
    for title, table in tables.items():
        if len(table):
            shown = table.map(_cell).rename(columns=_cell)
            parts.append(f"<p><b>{html.escape(title)}</b></p>")
            parts.append(shown.to_html(index=False, na_rep="", float_format="{:.4g}".format))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def of_profile(data: Measurements) -> str:
    """Returns HTML with a profile's warnings, and its largest timers, functions and waits."""
    summary, threads = rank_means.Summary(data), data.threads
    names = dict.fromkeys(path.split("/")[-1] for path in threads["executable"])
    programs = ", ".join(list(names)[:3])
    ranks = f"{counted(summary.rank_count, 'rank')}, " if data.has_ranks else ""
    has_time = summary.total or not data.metrics
    unit = "seconds" if has_time else data.metrics[0].name
    rows = by_function(summary, None if has_time else data.metric_columns[0])
    rows = rows.sort_values("amount", ascending=False).reset_index()
    whole = rows["amount"][rows["kind"] == TIMER].sum()
    rows = rows.assign(
        calls=rows["calls"].map("{:,.0f}".format), share=100 * rows["amount"] / whole
    )
    rows = rows.rename(columns={"amount": f"own {unit}", "share": "%"})
    titles = {TIMER: "Timers", SAMPLE: "Sampled functions", functions.WAIT: "Waits"}
    heading = f"{programs}: {ranks}{counted(len(threads), 'thread')}."
    if summary.rank_count > 1:
        heading += " Values are for the mean rank."
    return as_html(
        [heading, *map(str, data.warnings)],
        {
            title: rows[rows["kind"] == kind].drop(columns="kind").head(MOST_ROWS)
            for kind, title in titles.items()
        },
    )
