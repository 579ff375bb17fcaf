"""Compares output with golden files, which `pytest --update-golden` rewrites."""

import difflib
import itertools

import pytest

from support import ROOT

GOLDEN_FILES = ROOT / "tests/quick/golden/expected"
_MOST_LINES_SHOWN = 60


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden",
        action="store_true",
        help="rewrite the golden files with what the code gives; read `git diff` afterwards",
    )


@pytest.fixture
def golden(request):
    """A function that takes a golden file's name, and the text that the file must hold."""

    def check(name, text):
        path = GOLDEN_FILES / f"{name}.txt"
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        expected = path.read_text("utf-8") if path.exists() else ""
        if text != expected:
            changes = difflib.unified_diff(
                expected.splitlines(), text.splitlines(), "expected", "found", n=1, lineterm=""
            )
            shown = "\n".join(itertools.islice(changes, _MOST_LINES_SHOWN))
            pytest.fail(
                f"The output differs from {path.relative_to(ROOT)}. If that is intended, run "
                f"`make update-golden`.\n{shown}",
                pytrace=False,
            )

    return check
