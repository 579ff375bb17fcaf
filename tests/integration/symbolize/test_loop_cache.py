"""The disk cache of functions' loops."""

import shutil
from pathlib import Path

import pytest
from support import LIBRARIES

from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.machine_code import x86_64
from tausample.symbolize.names import resolver


@pytest.fixture
def resolve(folder, monkeypatch):
    """Symbolizes some functions of a library. Returns the scopes, and how many were decoded."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    decoded, real = [], x86_64.decode_control_flow
    monkeypatch.setattr(x86_64, "decode_control_flow", lambda *a: decoded.append(a) or real(*a))

    def resolve(path, *names):
        decoded.clear()
        with open(path, "rb") as file:
            binary = Binary(file.fileno(), str(path), DebugSearch())
            found = {s for name in names for s in binary.symbols.containing(name) if s.name == name}
            addresses = [at for s in found for at in range(s.address, s.address + s.size, 7)]
            return resolver.resolve(binary, addresses), len(decoded)

    return resolve


def test_cached_loops_give_the_same_scopes_until_the_file_changes(resolve):
    copy = Path(shutil.copy(LIBRARIES / "libc.so.6", "libc.so.6"))
    scopes, decoded = resolve(copy, "getaddrinfo", "getenv")
    assert decoded == 2
    assert max(sum(each.kind == "loop" for each in chain) for chain in scopes.values()) >= 2
    assert resolve(copy, "getaddrinfo", "getenv") == (scopes, 0)
    assert resolve(copy, "getaddrinfo", "getenv", "strtok_r")[1] == 1
    shutil.copy(LIBRARIES / "libc.so.6", "new")
    Path("new").replace(copy)
    assert resolve(copy, "getaddrinfo", "getenv") == (scopes, 2)


def test_a_little_code_is_not_worth_an_entry(resolve, folder):
    assert resolve(LIBRARIES / "libc.so.6", "getenv")[1] == 1
    assert not list(folder.glob("cache/tausample/*.loops"))
