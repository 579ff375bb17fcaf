"""`tausample view`: writes a profile as one HTML page, and opens it."""

import itertools
import os
import shlex
import tempfile
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tausample.cli.options import common
from tausample.cli.output.console import Console
from tausample.text.printable import counted

if TYPE_CHECKING:
    from tausample.profile.measurements import Measurements

_SUFFIX = ".tausample"


def _is_free(path: Path) -> bool:
    """Whether the page may be written to `path`: nothing is there, or only an earlier page."""
    from tausample.exporters.viewer.document import OPENING

    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return file.read(len(OPENING)) == OPENING.encode()


def _default_output(source: Path) -> Path:
    """Returns a free name in the current folder, or in a temporary one if that is read-only.

    The current folder comes first because other nodes and sandboxed browsers do not see /tmp.
    """
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="tausample-"))
    stem = source.resolve().name.removesuffix(_SUFFIX) or "profile"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{_SUFFIX}.html" for n in itertools.count(1))
    return next(filter(_is_free, (folder / name for name in names)))


def _open_in_browser(path: Path) -> bool:
    """Opens the page if there is a display or a chosen browser, and returns whether it did."""
    if not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return False
    os.environ.pop("TERM", None)  # with it, Python may start a text browser, which shows nothing
    return webbrowser.open(path.as_uri())


def _selection_notes(
    data: "Measurements", whole: "Measurements", selected: dict[str, Any]
) -> list[str]:
    """Returns sentences for the page that say which parts of `whole` are not in `data`."""
    from tausample.analysis import headline

    notes = []
    launchers = len(whole.threads.where(whole.threads["launcher"]).distinct("rank"))
    if launchers and not selected["launchers"]:
        count = counted(launchers, "launcher process is", "launcher processes are")
        notes.append(f"{count} left out (--launchers).")
        if time := headline.time_in_launchers(whole):
            notes[-1] += f" That is {time.text}."
    if selected["ranks"] or selected["threads"]:
        notes.append(f"Only {len(data.threads):,} of {len(whole.threads):,} threads were selected.")
    if selected["under"]:
        notes.append(f"Only what lies under {selected['under']} was selected.")
    if selected["start"] or selected["end"] is not None:
        notes.append("Only a part of the run was selected (--from, --to).")
    return notes


@click.command("view", short_help="Open a profile in the browser.")
@common.source_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path, readable=False),
    metavar="FILE.html",
    help="Only write the page, to this file.",
)
@click.option(
    "--layout",
    "layout_files",
    type=click.Path(path_type=Path, readable=False),
    multiple=True,
    metavar="FILE",
    help="ParaProf's BEGIN_VIZ layouts, for the 3D view. Repeats.",
)
@click.option("--no-source", is_flag=True, help="Leave the source text out of the page.")
@common.source_dirs_option
@common.selection_options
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
    from tausample.exporters.viewer import layouts
    from tausample.sampler.settings.text_files import read_text

    if output:
        spare_measurements(output)
    parsed = [
        layout
        for file in layout_files
        for layout in layouts.parse(read_text(file, "layout file").split("\n"), str(file))
    ]

    from tausample.exporters.readers import readers_of
    from tausample.exporters.viewer.page import page
    from tausample.loaders import tau
    from tausample.loaders.summary.summary import summarize
    from tausample.views.tabs import tabs_of

    data, whole = common.load_selected(source, selected)
    path = output or _default_output(source)
    html, sources = page(
        data,
        checks=() if tau.holds_profiles(source) else summarize(source).checks_and_warnings,
        notes=_selection_notes(data, whole, selected),
        layouts=parsed,
        tabs=tabs_of(data),
        source_dirs=None if no_source else source_dirs,
    )
    readers = readers_of(sources)
    with text_file(path, readers) as file:
        file.write(html)
    console = Console()
    if str(path) != "-":
        console.say(f"wrote {path}")
    if readers.most_private and str(path) != "-":
        console.say(
            f"the page holds the text of {readers.most_private}, which not everybody may read, so "
            "it is private too. --no-source leaves the text out."
        )
    if not (output or _open_in_browser(path)):
        remote = shlex.quote(f"{os.uname().nodename}:{path}")
        console.say(f"no browser can be opened here. The file works anywhere: scp {remote} .")
