"""The pieces of machine code that a recording keeps, their producers, and their decoding."""

import subprocess

import pytest
from support import LIBRARIES, built_code

from tausample.instructions import Kind, Memory
from tausample.pieces import MOST_BYTES
from tausample.recording import chunks, reader, schema
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf.producers import Producers
from tausample.symbolize.machine_code import x86_64_operations
from tausample.symbolize.names import hot_code, resolver


def producers_of(path, **sources):
    with open(path, "rb") as file:
        binary = Binary(file.fileno(), str(path), DebugSearch())
        found = Producers(binary.elf)
        addresses = {name: next(iter(binary.symbols.containing(name))).address for name in sources}
        return [found.at(addresses[name], source) for name, source in sources.items()]


@pytest.mark.parametrize("form", ["-gdwarf-4", "-gdwarf-5", "-gdwarf64", "-gz"])
def test_each_function_has_its_own_units_flags(folder, form):
    for name, level in ("first", "-O0"), ("second", "-O3"):
        (folder / f"{name}.c").write_text(f"int {name}(int n) {{ return 3 * n; }}")
        flags = "-march=native", form, level, "-frandom-seed=/home/someone"
        subprocess.run(["gcc", "-c", "-g", *flags, f"{name}.c"], check=True)
    subprocess.run(["gcc", "-shared", form, "first.o", "second.o", "-o", "both.so"], check=True)
    first, second = producers_of("both.so", first="first.c", second="second.c")
    assert first.startswith("GNU C") and "-O0" in first.split() and "-O3" in second.split()
    assert "someone" not in first


@pytest.mark.parametrize("section", [".debug_info", ".debug_abbrev", ".debug_aranges"])
@pytest.mark.parametrize("contents", [b"\x01", b"\xff" * 64, bytes(range(7, 200))])
def test_damaged_dwarf_gives_no_producer(build, folder, section, contents):
    (folder / "junk").write_bytes(contents)
    library = build("loop_forms/obstacles.c", "-shared", "-fPIC")
    subprocess.run(["objcopy", f"--update-section={section}=junk", library, "a.so"], check=True)
    assert producers_of("a.so", polynomial="obstacles.c") == [None]


def test_only_hot_code_is_kept_and_its_size_is_bounded():
    with open(LIBRARIES / "libc.so.6", "rb") as file:
        binary = Binary(file.fileno(), file.name, DebugSearch())
        starts = binary.symbols.addresses.tolist()[::8][:300]
        with resolver.opened(binary, with_lines=False) as names:
            even = hot_code.Heat(dict.fromkeys(starts, 100), 100 * len(starts))
            pieces = hot_code.pieces(binary, names, even)
            assert not hot_code.pieces(binary, names, even._replace(total=10**7))
    sizes = [sum(len(code) for _, code in piece.runs) for piece in pieces]
    assert len(sizes) > 100 and max(sizes) <= (256 << 10) / len(starts)


@pytest.mark.parametrize(
    "piece",
    [
        {"runs": [], "entry": ""},
        {"runs": [[-1, "AAAA"]], "entry": ""},
        {"runs": [[0, "not base64"]], "entry": ""},
        {"runs": [[0, "AAAA" * (MOST_BYTES // 4)]] * 2, "entry": ""},
    ],
)
def test_a_piece_that_no_collector_writes_is_damage(build, folder, piece):
    library = build("loop_forms/obstacles.c", "-shared", "-fPIC")
    (path,) = built_code.record(library, "triad").glob(f"*{schema.SUFFIX}")
    bad = chunks.encode(chunks.CODE, {"processor": {}, "pieces": [[1, piece]]})
    path.write_bytes(path.read_bytes() + bad)
    file = reader.read_file(path)
    assert (file.damaged_bytes, len(file.hot_code)) == (len(bad), 1)


SLOT = Memory("rbp", None, 1, -8, 8, True)


@pytest.mark.parametrize(
    ("text", "kind", "vector_bytes", "target", "sources"),
    [
        ("addsd xmm0, [rbp-8]", Kind.ADD, 0, "v0", ("v0", SLOT)),
        ("vmulpd ymm1, ymm2, ymm3", Kind.MULTIPLY, 32, "v1", ("v2", "v3")),
        ("vfmadd231ps xmm1, xmm2, xmm3", Kind.FUSED, 16, "v1", ("v2", "v3", "v1")),
        ("vfmadd132pd zmm1, zmm2, zmm3", Kind.FUSED, 64, "v1", ("v1", "v3", "v2")),
        ("vaddpd zmm1{k1}, zmm2, zmm19", Kind.ADD, 64, "v1", ("v2", "v19")),
        ("vsqrtsd xmm0, xmm5, xmm1", Kind.ROOT, 0, "v0", ("v1",)),
        ("ucomiss xmm0, xmm1", Kind.COMPARE, 0, "flags", ("v0", "v1")),
        ("vpaddd ymm0, ymm1, ymm2", Kind.PACKED_INTEGER, 32, "v0", ("v1", "v2")),
        ("pxor xmm3, xmm3", Kind.MOVE, 0, "v3", (0,)),
        ("movsd [rbp-8], xmm1", Kind.MOVE, 0, SLOT, ("v1",)),
        ("mov eax, [r8+r9*4+12]", Kind.MOVE, 0, "rax", (Memory("r8", "r9", 4, 12, 4, False),)),
        ("lea edx, [rax+rcx*8-3]", Kind.LINEAR, 0, "rdx", ("rax", "rcx", -3)),
        ("imul r10d, esi, 100", Kind.INTEGER_MULTIPLY, 0, "r10", ("rsi", 100)),
        ("lock add qword ptr [rbp-8], 1", Kind.UNKNOWN, 0, SLOT, (SLOT, 1)),
    ],
)
def test_what_an_instruction_does(folder, text, kind, vector_bytes, target, sources):
    source = f".intel_syntax noprefix\n{text}\n"
    subprocess.run(["as", "-o", "a.o"], input=source, text=True, check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", "a.o", "a.bin"], check=True)
    (found,) = x86_64_operations.decode((folder / "a.bin").read_bytes(), 0, has_frame_pointer=True)
    assert (found.kind, found.vector_bytes) == (kind, vector_bytes)
    assert (found.target, found.sources) == (target, sources)
