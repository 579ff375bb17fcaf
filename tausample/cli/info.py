"""tausample info"""

import json
from pathlib import Path

import click

from tausample.cli import options


@click.command("info")
@options.source_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
def command(source: Path, as_json: bool) -> None:
    """Say what a recording holds and how far to trust it."""
    from tausample.cli import receipt
    from tausample.loaders.summary import summarize

    summary = summarize(source)
    print(json.dumps(summary.facts, indent=2) if as_json else receipt.information(summary))
