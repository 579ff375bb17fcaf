"""Finding where the evaluation loop has its pointer into the bytecode."""

import ctypes
import subprocess

import capstone
import pytest
from support.paths import PROGRAMS, ROOT

from tausample.symbolize.unwind.native import REGISTER_NAMES

_ROOM = 32
# Compilers emit these only where nothing follows, or for variables with an absolute address.
_NOT_DECODED = ("ud2", "int3", "hlt", "movabs")


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    path = tmp_path_factory.mktemp("dispatch") / "dispatch.so"
    headers, source = ROOT / "tausample/symbolize/unwind", PROGRAMS / "python/dispatch.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-I", headers, source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        ("in_register", "r13+8"),
        ("spilled", "[rsp+48]+2"),
        ("by_frame_pointer", "[rbp-56]+0"),
        ("with_semaphore", "rbp+0"),
        ("jumping", None),
        ("reloaded", None),
    ],
)
def test_the_next_opcode_is_traced_back_to_its_pointer(native, handler, expected):
    found = (ctypes.c_int * 4)()
    native.search_from(getattr(native, handler), handler == "by_frame_pointer", found)
    kind, register, offset, added = found
    name = REGISTER_NAMES[register]
    assert (None, f"{name}{added:+}", f"[{name}{offset:+}]{added:+}")[kind] == expected


def test_instructions_of_the_real_loop_have_capstones_lengths(native):
    size = 16 << 10  # no build's loop is smaller
    start = ctypes.cast(ctypes.pythonapi._PyEval_EvalFrameDefault, ctypes.c_void_p).value
    code = ctypes.string_at(start, size + _ROOM)
    decoded = list(
        capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(code[:size], 0)
    )
    assert len(decoded) > 1000
    for offset, length, name, operands in decoded:
        ours = native.length_at(code[offset : offset + _ROOM])
        assert ours == length or (not ours and name in _NOT_DECODED), (name, operands)
