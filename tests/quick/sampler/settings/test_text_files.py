"""Users' text files read like clean ones, or are refused with the cause."""

import codecs

import pytest

from tausample.errors import TausampleError
from tausample.sampler.settings import select_file, text_files

CLEAN = "# solvers\nBEGIN_INCLUDE_LIST\n\"#_slow\"\nint main(int)\nEND_INCLUDE_LIST\nA = 'b'\n"


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "saved").write_bytes(data)
        return tmp_path / "saved"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace('"#_slow"', "\u201c#_slow\u201d").replace("'b'", "\u2018b\u2019"),
        CLEAN.replace("main", "ma\u200bin") + "\x1a",
    ],
)
def test_pasted_and_windows_text_reads_like_clean_text(saved, text):
    assert text_files.read_text(saved(text.encode()), "file") == CLEAN


def test_an_apostrophe_and_accents_are_kept(saved):
    text = "PROFILEDIR = o\u2019brien/l\xf6sare\n"
    assert text_files.read_text(saved(text.encode()), "file") == text


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (CLEAN.encode("utf-16"), 1),
        (CLEAN.encode("utf-16-le"), 1),
        (CLEAN.encode("utf-16-be"), 1),
        (CLEAN.replace('"#', "\u201c#").replace("\n", "\r\n").encode("cp1252"), 3),
        (codecs.BOM_UTF8 + b"\n\xf6", 2),
    ],
)
def test_another_encoding_is_refused_with_its_line(saved, data, line):
    with pytest.raises(TausampleError, match=rf"saved:{line}: .* not UTF-8.* Save it as UTF-8"):
        text_files.read_text(saved(data), "file")


def test_a_huge_file_is_refused_for_its_size(saved):
    with pytest.raises(TausampleError, match="over 4 MB"):
        text_files.read_text(saved("\xf6".encode() * text_files.MAX_BYTES), "file")


def test_unused_entries_are_counted_and_the_first_few_named(saved):
    entries = "".join(f"f{number}\n" for number in range(7))
    chosen = select_file.read(saved(f"BEGIN_INCLUDE_LIST\n{entries}END_INCLUDE_LIST".encode()))
    (note,) = chosen.on_unused_entries()
    assert note.code == "selection.nothing_included"
    assert note.text.endswith("matches f0, f1, f2, f3, f4 and 2 more.")
