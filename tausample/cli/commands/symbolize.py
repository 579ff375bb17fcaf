"""`tausample symbolize`: symbolizes a recording again, with better debug files."""

from pathlib import Path

import click

from tausample.cli.output.console import Console
from tausample.errors import TausampleError
from tausample.text.printable import counted


@click.command("symbolize")
@click.argument("recording", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--debug-dir",
    "directories",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    multiple=True,
    metavar="DIR",
    help="Holds debug files or unstripped copies, at any depth. Repeats.",
)
def command(recording: Path, directories: tuple[str, ...]) -> None:
    """Name a recording's addresses again, with better debug files.

    Only files with the build id that ran are used, and no name is replaced by a worse one.
    """
    from tausample.loaders import tau
    from tausample.loaders.recording import resymbolize

    if tau.holds_profiles(recording):
        raise TausampleError(
            f"{recording} is a TAU profile, which keeps names and no addresses to name again.",
            "Give a recording that `tausample run` made.",
        )

    console = Console()
    outcome = resymbolize.symbolize_again(recording, directories, console.progress)
    for problem in outcome.problems:
        console.say(f"warning: {problem}; its names are kept.")
    for path, build_id in outcome.nameless:
        console.say(f"still unresolved in part: {path} (build id {build_id})")
    total = counted(outcome.total, "address", "addresses")
    console.say(f"{outcome.improved:,} of {total} got better names.")
