"""Line tables, qualified names and the table of code objects."""

import importlib
import inspect
import json
import struct
import sys
from pathlib import Path

import pytest
from support import python_frames

from tausample.symbolize.python import descriptions, qualified_names
from tausample.symbolize.python.descriptions import Codes
from tausample.symbolize.python.layouts import version_number
from tausample.symbolize.python.line_tables import NO_LINE

# What programs/python/line_tables.py has printed in conda-forge's 3.9, 3.10 and 3.14.
STORED = Path(__file__).with_name("line_tables.jsonl").read_text().splitlines()
AWKWARD_SOURCE = '''
class Outer:
    text = """
class Decoy:
"""
    numbers = [
1, 2]  # class Decoy: (
    total = 1 + \\
2

    @staticmethod
    @decorated(
        ")"
    )
    async def method():
        class Local:
            def inner(self): pass
if True:
        def free(): pass
'''


def described(name, *, first_line=1, minor=11, file="app.py"):
    """The key and the description of a code object with no line table."""
    sizes = len(name), len(file), 0
    header = descriptions.HEADER.pack(0, first_line, *sizes, version_number(minor), 1, 1, 0)
    key = descriptions.key_of(description := header + (name + file).encode())
    return key, struct.pack("Q", key) + description[8:]


def code_objects(code):
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from code_objects(constant)


def test_lines_are_those_of_this_python_in_the_standard_library():
    rows = python_frames.line_tables_of(sys.executable, *python_frames.MODULES)
    assert python_frames.check_line_tables(rows) > 5000


def test_lines_are_those_of_other_versions_in_their_stored_tables():
    assert {json.loads(row)["minor"] for row in STORED} == {9, 10, 14}
    assert python_frames.check_line_tables(STORED) > 50


def test_a_cut_table_gives_the_right_line_or_none():
    for row in map(json.loads, STORED):
        for size in range(0, len(row["table"]) // 2, 1 + len(row["table"]) // 200):
            table = python_frames.line_table(row, size)
            assert all(table.line_at(start) in (line, NO_LINE) for start, _, line in row["ranges"])
            assert table.line_at(1 << 20) == NO_LINE


@pytest.mark.parametrize("module", [None, *python_frames.MODULES[:3]])
def test_names_from_the_source_are_the_compilers(module):
    source = inspect.getsource(importlib.import_module(module)) if module else AWKWARD_SOURCE
    codes = (each for each in code_objects(compile(source, "", "exec")) if "<" not in each.co_name)
    true = {(each.co_name, each.co_firstlineno): each.co_qualname for each in codes}
    assert true and qualified_names.definitions_in(source) == true


def test_an_old_pythons_name_is_qualified_only_where_the_source_agrees(tmp_path):
    (path := tmp_path / "app.py").write_text("class Grid:\n    def relax(self): pass\n")

    def function(name, first_line, file=path):
        codes = Codes()
        key, description = described(name, first_line=first_line, minor=10, file=str(file))
        codes.learn(description)
        return codes.get(key).place_of(0).function

    assert function("relax", 2) == "Grid.relax"
    assert (function("relax", 1), function("solve", 2)) == ("relax", "solve")
    assert function("relax", 2, tmp_path / "gone.py") == "relax"


def test_a_description_that_was_torn_while_it_was_copied_is_refused():
    (key, description), (other_key, other), codes = described("old"), described("other"), Codes()
    codes.learn(description.replace(b"old", b"new") + other + other[:-1])
    assert codes.get(key) is None and codes.get(other_key).name == "other"


def test_endless_compiling_drops_only_code_that_is_no_longer_met():
    codes, keys = Codes(generation_bytes=10_000), []
    main_key, main = described("main")
    codes.learn(main)
    for number in range(500):
        key, description = described(f"generated{number}")
        codes.learn(description)
        keys.append(key)
        assert codes.get(main_key).name == "main"
    assert codes.epoch > 10 and codes.get(keys[-1]).name == "generated499"
    assert not any(map(codes.get, keys[:-50]))
