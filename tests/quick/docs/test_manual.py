"""The manual agrees with itself and with the code."""

import importlib
import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("tests/**/*.md")])
CONTRIBUTING = (ROOT / "CONTRIBUTING.md").read_text()
# The files that CONTRIBUTING.md tells its reader to write.
EXAMPLES = re.compile(r"open_files|threads|hosts\.py|exporters/functions|CODE")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Each link's file and anchor, but for links to the web."""
    for target in re.findall(r"\]\(([^)\s:]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_command_reference_is_current():
    generator = [sys.executable, ROOT / "tools/command-reference"]
    printed = subprocess.run(generator, capture_output=True, text=True, check=True).stdout
    assert printed == (ROOT / "docs/reference/commands.md").read_text(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/*/*.md")) - {path for path, _ in links(index)} == set()


def test_the_files_that_contributing_names_exist():
    paths = re.findall(r"`((?:\w+/)+[\w.]*)`", CONTRIBUTING)
    missing = [
        path
        for path in paths
        if not (EXAMPLES.search(path) or path.startswith("build/"))
        and not any((folder / path).exists() for folder in (ROOT, ROOT / "tausample"))
    ]
    assert len(paths) > 30
    assert missing == []


def test_the_names_that_the_examples_import_exist():
    imports = re.findall(r"^from (tausample\S*) import (.*)", CONTRIBUTING, re.MULTILINE)
    assert len(imports) > 10
    for module, names in imports:
        if EXAMPLES.search(module):
            continue
        for name in names.split(", "):
            if not hasattr(importlib.import_module(module), name):
                importlib.import_module(f"{module}.{name}")
