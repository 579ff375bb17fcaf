"""The disk cache of converted DWARF."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import NOBODY, ROOT, cannot_run_here
from symbolic.debuginfo import Archive

from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.names import cache, lines

SOURCE = "int main(void)\n{\n    return 0;\n}\n"
KEY = "ab-12"


@pytest.fixture(scope="module")
def program(open_folder):
    path = open_folder / "cached"
    command = ["gcc", "-g", "-Wl,--build-id", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True, cwd=ROOT)
    return path


@pytest.fixture
def place(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    monkeypatch.setattr(lines, "_LEAST_CACHED_BYTES", 0)
    return folder / "cache/tausample"


@pytest.fixture
def converts(place, monkeypatch):
    """Checks the line of a program's `main`, and tells whether its DWARF had to be converted."""
    opened, real = [], Archive.open
    monkeypatch.setattr(Archive, "open", lambda path: opened.append(path) or real(path))

    def converts(program):
        opened.clear()
        symbols = subprocess.check_output(["nm", program], text=True).split()
        address = int(symbols[symbols.index("main") - 2], 16)
        with open(program, "rb") as file:
            binary = Binary(file.fileno(), str(program), DebugSearch())
            with lines.open_line_table(binary) as table:
                assert [(f.function, f.line) for f in table.frames_at(address)] == [("main", 2)]
            assert not binary.problems
        return bool(opened)

    return converts


@pytest.fixture
def root():
    if os.geteuid():
        cannot_run_here("needs root, to act as two users")


def in_a_child(action):
    if not (pid := os.fork()):
        try:
            os._exit(0 if action() else 1)
        finally:
            os._exit(2)
    return pid


def test_dwarf_is_converted_once_until_its_file_changes(program, converts, place):
    copy = Path(shutil.copy(program, "copy"))
    assert [converts(copy), converts(copy)] == [True, False]
    (entry,) = place.iterdir()
    assert (place.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)
    subprocess.run(["objcopy", "--remove-section", ".comment", copy], check=True)
    assert [converts(copy), converts(copy)] == [True, False]


def test_the_cache_is_under_the_home_by_default(program, converts, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(folder))
    assert [converts(program), converts(program)] == [True, False]
    assert [path.name for path in folder.iterdir()] == [".cache"]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's", "no table", "pipe"])
def test_a_damaged_entry_is_made_again(program, converts, place, damage):
    converts(program)
    (entry,) = place.iterdir()
    data = bytearray(entry.read_bytes())
    if damage == "another's":
        cache.store(KEY, cache.load(entry.stem))
        (place / f"{KEY}.symcache").replace(entry)
    elif damage == "no table":
        cache.store(entry.stem, b"not what symbolic writes")
    elif damage == "pipe":
        entry.unlink()
        os.mkfifo(entry)
    else:
        data[len(data) // 2] ^= damage == "flipped"
        entry.write_bytes(data[: {"empty": 0, "cut": -20}.get(damage)])
    assert [converts(program), converts(program)] == [True, False]


@pytest.mark.parametrize("flaw", ["owner", "mode", "link"])
@pytest.mark.parametrize("of_folder", [False, True])
def test_what_another_user_could_write_is_not_trusted(
    root, program, converts, place, flaw, of_folder
):
    converts(program)
    path = place if of_folder else next(place.iterdir())
    if flaw == "owner":
        os.chown(path, NOBODY, NOBODY)
    elif flaw == "mode":
        path.chmod(path.stat().st_mode | 0o020)
    else:
        path.symlink_to(path.rename(place.with_name("elsewhere")))
    assert converts(program)


def test_root_leaves_nothing_in_the_callers_home(root, program, converts, folder, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(folder))
    os.chown(folder, NOBODY, NOBODY)
    assert converts(program) and not list(folder.iterdir())
    Path(".cache").mkdir()
    os.chown(".cache", NOBODY, NOBODY)
    assert converts(program) and not list(Path(".cache").iterdir())


def test_no_home_costs_only_time(program, converts, folder, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(folder / "absent"))
    assert converts(program) and converts(program) and not list(folder.iterdir())


def test_a_read_only_cache_still_serves(place):
    def as_a_user():
        if not os.geteuid():
            os.setuid(NOBODY)
        cache.store(KEY, b"first")
        place.chmod(0o500)
        cache.store("cd", b"second")
        return (cache.load(KEY), cache.load("cd")) == (b"first", None)

    assert os.waitpid(in_a_child(as_a_user), 0)[1] == 0
    place.chmod(0o700)


def test_what_was_used_longest_ago_goes_first(place, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.store(key, bytes(1000))
        os.utime(place / f"{key}.symcache", (age, age))
    for name in ("e.symcache.draft00", "notes.txt"):
        (place / name).touch()
        os.utime(place / name, (0, 0))
    assert cache.load("a")
    cache.store("d", bytes(1000))
    cache.store("f", bytes(3000))
    assert sorted(path.stem for path in place.iterdir()) == ["a", "c", "d", "notes"]


def test_readers_see_whole_entries_while_others_write(place):
    versions = [bytes([number]) * (100_000 + number) for number in range(4)]
    cache.store(KEY, versions[0])

    def take_turns(own):
        return all(cache.store(KEY, own) or cache.load(KEY) in versions for _ in range(50))

    children = [in_a_child(lambda own=own: take_turns(own)) for own in versions]
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    assert len(list(place.iterdir())) == 1
