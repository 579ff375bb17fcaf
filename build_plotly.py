"""Copies plotly's script into the package, so that an installation does not need plotly itself.

The pages need only this one file, and the Python package around it is over ten times as large.
pyproject.toml pins the version, so users get the script that the pages were tested with.
"""

import importlib.metadata
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent / "tausample/exporters/viewer/plotly"


def copy() -> list[Path]:
    """Copies the script and its licence, and returns the copies."""
    try:
        plotly = importlib.metadata.distribution("plotly")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("The pages' script is taken from the plotly package, which is not installed.")
    contents = {
        "plotly.min.js": Path(
            str(plotly.locate_file("plotly/package_data/plotly.min.js"))
        ).read_bytes(),
        "LICENSE.txt": _licence(plotly).encode(),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, content in contents.items():
        (FOLDER / name).write_bytes(content)
    return [FOLDER / name for name in contents]


def _licence(plotly: importlib.metadata.Distribution) -> str:
    text = plotly.read_text("licenses/LICENSE.txt")
    if text is None:
        sys.exit(f"plotly {plotly.version} has no licence file. Install the pinned version.")
    return text


if __name__ == "__main__":
    copy()
