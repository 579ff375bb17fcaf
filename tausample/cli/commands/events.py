"""`tausample events`, which lists this machine's counters."""

import click

from tausample.cli.output.console import Console
from tausample.text.printable import printable


@click.command("events", short_help="List this machine's counters.")
@click.option("--native", is_flag=True, help="Add the processor's own names, from libpfm4.")
def command(native: bool) -> None:
    """List the counters that this machine has, for --metrics and --ebs-source."""
    from tausample.sampler.backends import opening
    from tausample.sampler.backends.metrics import libpfm
    from tausample.sampler.backends.metrics.survey import available

    rows = list(available(with_native=native, has_bpf=opening.may_use_bpf()))
    for family, name, text in rows:
        print(printable(f"{family:<7}{name:<26} {text}".rstrip()))
    if not any(name == "instructions" for _, name, _ in rows):
        Console().say("no hardware counter can be opened here, and so no PAPI preset.")
    elif not libpfm.library():
        Console().say(
            "libpfm4 is not installed; it adds native names, and older processors' presets."
        )
