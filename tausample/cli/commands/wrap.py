"""`tausample wrap`: builds timers around a C library's functions."""

import re
import shlex
from pathlib import Path

import click

from tausample.cli.output.console import Console
from tausample.text.printable import counted, listed


@click.command("wrap", short_help="Build timers around a C library's functions.")
@click.argument(
    "words",
    type=click.Path(readable=False),
    nargs=-1,
    required=True,
    metavar="HEADER... [-- FLAGS]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Where the wrappers go.  [default: NAME.wrap, after the header]",
)
@click.option(
    "--only", "globs", multiple=True, metavar="GLOB", help="Wrap just these functions. Repeats."
)
def command(words: tuple[str, ...], output: Path | None, globs: tuple[str, ...]) -> None:
    """Build timers around a C library's functions, to preload or to link.

    FLAGS are for the compiler, which is CC or else gcc.

    \b
      tausample wrap hdf5.h -- -I/usr/include/hdf5/serial
      tausample run --wrappers hdf5.wrap -- ./app
      CC=mpicc tausample wrap mpi.h
      mpicc -static app.o @mpi.wrap/link -o app
    """
    from tausample import wrap

    first_flag = next((at for at, word in enumerate(words) if word.startswith("-")), len(words))
    if not (headers := words[:first_flag]):
        raise click.UsageError("Give a header before the compiler's flags.")
    library = re.sub(r"\W", "_", Path(headers[0]).stem, flags=re.ASCII)[:64] or "library"
    output = output or Path(f"{library}.wrap")
    result = wrap.build(headers, globs, words[first_flag:], library, output)
    console = Console()
    console.say(f"wrapped {counted(len(result.timed), 'function')} in {output}.")
    if result.left_out:
        console.say(
            f"left out, as variadic or not to be passed on in C: {listed(result.left_out)}."
        )
    console.say(f"to preload them: tausample run --wrappers {shlex.quote(str(output))} -- COMMAND")
    console.say(
        f"to link them: put {shlex.quote(f'@{output / wrap.LINK_FILE}')} before the library."
    )
