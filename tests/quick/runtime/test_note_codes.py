"""The codes that the runtime's C sources pass to note(), against the catalog."""

import re

from tausample import runtime
from tausample.catalog import libtausample
from tausample.catalog.notes import NoteKind


def test_the_runtime_and_the_catalog_have_the_same_codes():
    sources = "".join(path.read_text() for path in runtime.FOLDER.rglob("*.c"))
    declared = {each.code for each in vars(libtausample).values() if isinstance(each, NoteKind)}
    assert declared and set(re.findall(r'\bnote\("([^"]*)"\)', sources)) == declared
