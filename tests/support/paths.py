"""Where the tests' programs and data are."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
RECORDINGS = ROOT / "tests/recordings"
CAPTURES = ROOT / "tests/captures"
LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")


def line_of(source, mark):
    """The number of the one line of a test program that holds `mark`."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if mark in line)
    return number
