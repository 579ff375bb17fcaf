"""The command `tausample info`."""

import json
from pathlib import Path

import click

from tausample.cli.options import common
from tausample.sampler.system import importing


@click.command("info", short_help="Say what a profile holds, and how far to trust it.")
@common.source_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
def command(source: Path, as_json: bool) -> None:
    """Say what a recording or a TAU profile holds, and how far to trust it."""
    with importing.many_modules():
        from tausample.cli.output import info_json, run_summary
        from tausample.loaders import tau
        from tausample.loaders.summary.summary import summarize

    if tau.holds_profiles(source):
        from tausample.cli.output import tau_summary
        from tausample.loaders.tau.facts import facts_of

        facts = facts_of(source)
        print(json.dumps(facts, indent=2) if as_json else tau_summary.in_full(facts))
        return
    summary = summarize(source)
    print(json.dumps(info_json.of(summary), indent=2) if as_json else run_summary.in_full(summary))
