"""tausample view"""

import itertools
import os
import shlex
import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tausample.cli import options
from tausample.cli.console import Console
from tausample.printable import counted

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

_SUFFIX = ".tausample"


def _is_free(path: Path) -> bool:
    """An earlier page may be replaced, but nothing else."""
    from tausample.exporters.page.document import OPENING

    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()


def _default_output(source: Path) -> Path:
    """Here rather than in /tmp, which other nodes and sandboxed browsers do not see."""
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="tausample-"))
    stem = source.resolve().name.removesuffix(_SUFFIX) or "profile"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{_SUFFIX}.html" for n in itertools.count(1))
    return next(filter(_is_free, (folder / name for name in names)))


def _open_in_browser(path: Path) -> bool:
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return False
    os.environ.pop("TERM", None)  # or a text browser would do, and show nothing
    return webbrowser.open(path.as_uri())


def _selection_notes(
    data: "Measurements", whole: "Measurements", selected: dict[str, Any]
) -> list[str]:
    notes = []
    launchers = whole.threads[whole.threads["launcher"]]["rank"].nunique()
    if launchers and not selected["launchers"]:
        count = counted(launchers, "launcher process is", "launcher processes are")
        notes.append(f"{count} left out (--launchers).")
    if selected["ranks"] or selected["threads"]:
        notes.append(f"Only {len(data.threads):,} of {len(whole.threads):,} threads were selected.")
    if selected["under"]:
        notes.append(f"Only what lies under {selected['under']} was selected.")
    if selected["start"] or selected["end"] is not None:
        notes.append("Only a part of the run was selected (--from, --to).")
    return notes


@click.command("view", short_help="Open a profile in the browser.")
@options.source_argument
@click.option(
    *("-o", "--output"),
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path, readable=False),
    metavar="FILE.html",
    help="Only write the page, to this file.",
)
@click.option(
    *("--layout", "layout_files"),
    type=click.Path(path_type=Path, readable=False),
    multiple=True,
    metavar="FILE",
    help="ParaProf's BEGIN_VIZ layouts, for the 3D view. Repeats.",
)
@click.option("--no-source", is_flag=True, help="Leave the source text out of the page.")
@options.source_dirs_option
@options.selection_options
def command(
    source: Path,
    output: Path | None,
    layout_files: tuple[Path, ...],
    no_source: bool,
    source_dirs: tuple[Path, ...],
    **selected: Any,
) -> None:
    """Open a profile in the browser, as one HTML file that needs no network.

    \b
      tausample view app.tausample
      tausample view app.tausample -o app.html --no-source  # to copy elsewhere
    """
    from tausample.exporters.files import spare_measurements, text_file
    from tausample.exporters.page import layouts
    from tausample.sampler.text_files import read_text

    if output:
        spare_measurements(output)
    parsed = [
        layout
        for file in layout_files
        for layout in layouts.parse(read_text(file, "layout file").split("\n"), str(file))
    ]

    from tausample.exporters.page.viewer import page
    from tausample.loaders import tau
    from tausample.loaders.summary import summarize

    data, whole = options.load_selected(source, selected)
    path = output or _default_output(source)
    with text_file(path) as file:
        file.write(
            page(
                data,
                facts=None if tau.holds_profiles(source) else summarize(source).facts,
                notes=_selection_notes(data, whole, selected),
                layouts=parsed,
                source_dirs=None if no_source else source_dirs,
            )
        )
    console = Console()
    if str(path) != "-":
        console.say(f"wrote {path}")
    if not (output or _open_in_browser(path)):
        remote = shlex.quote(f"{os.uname().nodename}:{path}")
        console.say(f"no browser can be opened here. The file works anywhere: scp {remote} .")
