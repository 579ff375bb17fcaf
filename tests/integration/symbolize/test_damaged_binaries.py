"""Seeded damage to ELF and DWARF files: a warning and unresolved rows, never worse."""

import os
import random
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from support import LIBRARIES, PROGRAMS, ROOT, is_whole

from tausample.catalog import binaries
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf.file import SHT_NOBITS, ElfError, ElfFile, memory_file
from tausample.symbolize.names.batch import Batch, Request


def sections_of(path):
    with open(path, "rb") as file:
        return {section.name: section for section in ElfFile(file.fileno()).sections}


def damaged_copies(path, count, seed):
    data, chance = path.read_bytes(), random.Random(seed)
    spans = [
        (s.offset, s.size) for s in sections_of(path).values() if s.size and s.type != SHT_NOBITS
    ]
    table = int.from_bytes(data[40:48], "little")
    spans += [(0, 64), (64, 700), (table, len(data) - table)] * 5
    for _ in range(count):
        copy, (start, size) = bytearray(data), chance.choice(spans)
        if chance.random() < 0.15:
            yield data[: start + chance.randrange(size)]
            continue
        for _ in range(chance.choice([1, 3, 30])):
            at, patch = (
                start + chance.randrange(size),
                chance.choice([b"\xff" * 8, b"\0" * 4, b"\x7f\xff", chance.randbytes(1)]),
            )
            copy[at : at + len(patch)] = patch
        yield bytes(copy)


@pytest.mark.parametrize("flags", [(), ("-gz=zlib", "-fno-asynchronous-unwind-tables")])
def test_what_the_collector_reads_raises_only_elf_errors(build, flags):
    program = build("simple.c", *flags)
    text, readable = sections_of(program)[".text"], 0
    for data in damaged_copies(program, 1000, seed=4):
        fd = memory_file(data)
        try:
            binary = Binary(fd, "/nowhere/simple", DebugSearch())
        except ElfError:
            continue
        else:
            readable += 1
            rows = binary.unwind_table.rows
            assert rows["address"][0] == 0 and (rows["address"][1:] > rows["address"][:-1]).all()
            assert rows["rule"].max() < len(binary.unwind_table.rules)
            (
                binary.elf.load_bias(0x1000, 0x2000, 0x1000),
                binary.elf.build_id,
                binary.symbols.containing(""),
            )
            for address in range(text.address - 64, text.address + text.size, 37):
                binary.function_at(address)
        finally:
            os.close(fd)
    assert readable > 700


def test_resolving_ends_in_names_or_a_problem_within_bounds(build):
    program = build("simple.c")
    text = sections_of(program)[".text"]
    addresses = list(range(text.address, text.address + text.size, 5))
    fds = list(map(memory_file, damaged_copies(program, 250, seed=5)))
    requests = [
        Request(n, "/nowhere/simple", fd, addresses, DebugSearch()) for n, fd in enumerate(fds)
    ]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    results = Batch(requests).finish()
    for fd in fds:
        os.close(fd)
    assert len(results) == len(fds)
    assert sum(bool(result.problems) for result in results) > 25
    assert sum(bool(result.scopes) for result in results) > 150
    assert not any(binaries.READER_FAILED() in result.problems for result in results)
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss <= max(before, 2 << 20)


def test_the_c_parser_and_walker_are_clean_under_sanitizers(folder):
    sources = [PROGRAMS / "fuzz_unwinder.c", *(ROOT / "tausample/symbolize/unwind").glob("*.c")]
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *flags, "-I", ROOT / "tausample/symbolize/unwind", *sources], check=True)
    library = LIBRARIES / "libmvec.so.1"
    section = sections_of(library)[".eh_frame"]
    command = ["./a.out", library, *map(str, (section.offset, section.size, section.address))]
    damaged, frames = map(int, subprocess.check_output(command).split())
    assert damaged > 1000 and frames > 2000


@pytest.mark.parametrize(
    "name, still_named", [(".debug_info", True), (".eh_frame", True), ("cut", False)]
)
def test_a_damaged_program_is_profiled_with_a_warning(bpf, build, name, still_named):
    program = Path(shutil.copy(build("simple.c"), "simple")).resolve()
    data, sections = bytearray(program.read_bytes()), sections_of(program)
    if name == "cut":
        del data[sections[".debug_info"].offset :]
    else:
        data[sections[name].offset : sections[name].offset + 16] = b"\xee" * 16
    program.write_bytes(data)
    recording = bpf.run(program)
    ((stack, _),) = recording.stacks.most_common(1)
    assert ("outer" in stack) == still_named and is_whole(stack)
    assert any(str(program) in each and "damaged" in each for each in recording.info["warnings"])
