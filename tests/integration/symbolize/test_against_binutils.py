"""Unwind rows against readelf, names and lines against llvm-symbolizer, code against objdump."""

import json
import os
import random
import re
import subprocess

import pytest
from support import LIBRARIES

from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.elf import demangle
from tausample.symbolize.machine_code import x86_64
from tausample.symbolize.machine_code.x86_64_epilogues import Epilogues
from tausample.symbolize.names import resolver
from tausample.symbolize.unwind.native import COLUMNS, REGISTER_NAMES, RuleKind, Saved

NAMES = ["libc.so.6", "libstdc++.so.6", "libgfortran.so.5", "libmpi.so.40", "libmvec.so.1"]
# Of those only libc has line tables here, so a C++ library that has them is added.
NAMES.append("debug/libstdc++.so.6")


@pytest.fixture(params=NAMES)
def binary(request):
    path = (LIBRARIES / request.param).resolve()
    with path.open("rb") as file:
        yield Binary(file.fileno(), str(path), DebugSearch())


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, **options)


def readelf_rows(path):
    """Address and cells of each row that holds for at least one byte."""
    initial = {}
    for block in output_of("readelf", "-wF", "-wN", path).split("\n\n"):
        title, *lines = re.sub(r"(r\d+) \(\w+\)", r"\1", block).strip().splitlines() or [""]
        rows = {
            int(line.split()[0], 16): dict(zip(lines[0].split()[1:], line.split()[1:], strict=True))
            for line in lines[1:]
        }
        if " CIE" in title:
            initial[title.split()[0]] = rows.get(0)
        elif entry := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", title):
            rows = rows or {int(entry[2], 16): initial[entry[1]]}
            yield from (
                (address, cells) for address, cells in rows.items() if address < int(entry[3], 16)
            )


def as_readelf_prints(rule, column):
    how, offset = int(rule["how"][column]), int(rule["offset"][column])
    return {
        Saved.SAME: "u",
        Saved.UNDEFINED: "u",
        Saved.AT_CFA: f"c{offset:+}",
        Saved.IS_CFA: f"v{offset:+}",
        Saved.IN_REGISTER: f"r{how >> 4}",
    }.get(how & 15, "exp")


def test_unwind_rows_agree_with_readelf(binary):
    count = 0
    for address, cells in readelf_rows(binary.path):
        rule, count = binary.unwind_table.rule_at(address), count + 1
        if cells["ra"] == "u" or rule["kind"] == RuleKind.SIGNAL:
            assert (rule["kind"], cells["ra"]) in ((RuleKind.ROOT, "u"), (RuleKind.SIGNAL, "exp"))
            continue
        cfa = f"{REGISTER_NAMES[rule['cfa_register']]}{rule['cfa_offset']:+}"
        assert (
            cells["CFA"]
            == {RuleKind.OFFSET: cfa, RuleKind.LOAD: "exp", RuleKind.PLT: "exp"}[rule["kind"]]
        ), hex(address)
        for column, name in enumerate(COLUMNS):
            assert as_readelf_prints(rule, column) == cells.get(name, "u").replace("s", "u"), (
                hex(address),
                name,
            )
    assert count > 3000 and not binary.problems


def test_names_and_lines_agree_with_llvm_symbolizer(binary):
    # llvm-symbolizer takes only the DWARF from a debug file, not the symbols, unless given it.
    path = os.path.realpath(f"/proc/self/fd/{binary.files[-1].fd}")
    listings = [output_of("nm", "-DS", binary.path), output_of("nm", "-S", path)]
    functions = [
        (int(a, 16), int(s, 16), name)
        for a, s, name in re.findall(r"(\w{16}) (\w{16}) [TtWi] ([^@\n]+)", "".join(listings))
    ]
    aliases = {}
    for start, _, name in functions:
        aliases.setdefault(demangle.readable(name), set()).add(start)
    chance = random.Random(3)
    drawn = chance.choices(functions, [size for _, size, _ in functions], k=5000)
    addresses = [start + chance.randrange(size) for start, size, _ in drawn]
    command = ["llvm-symbolizer", "--output-style=JSON", "--no-demangle", f"--obj={path}"]
    answers = output_of(*command, input="\n".join(map(hex, addresses))).splitlines()
    ours, disagreements = resolver.resolve(binary, addresses), []
    for address, answer in zip(addresses, answers, strict=True):
        theirs = [
            (
                demangle.readable(frame["FunctionName"].partition("@")[0]),
                frame["FileName"],
                frame["Line"],
            )
            for frame in reversed(json.loads(answer)["Symbol"])
        ]
        mine = [scope for scope in ours.get(address, []) if scope.kind != "loop"]
        if len(mine) != len(theirs) or not all(
            (
                scope.function == name
                or aliases.get(scope.function, set()) & aliases.get(name, set())
            )
            and scope.line == line
            and (not line or scope.file == os.path.normpath(file))
            for scope, (name, file, line) in zip(mine, theirs, strict=True)
        ):
            disagreements.append((hex(address), mine, theirs))
    print(f"{100 - len(disagreements) / 50:.2f}% agree")
    assert len(disagreements) <= 25, disagreements[:5]


def test_returns_and_jumps_are_where_objdump_finds_them(binary):
    listing = output_of("objdump", "-d", "--no-show-raw-insn", binary.path)
    theirs = {
        int(a, 16)
        for a in re.findall(
            r"^ +(\w+):\t(?:bnd |notrack |repz )?(?:ret|j\w+|loop\w*)\b", listing, re.MULTILINE
        )
    }
    table, count = binary.unwind_table, 0
    for start, end in zip(table.entry_starts.tolist(), table.entry_ends.tolist(), strict=True):
        if table.rule_at(start)["kind"] == RuleKind.SIGNAL:  # its entry begins a byte early
            continue
        for instruction in x86_64.decode(binary.elf.bytes_at(start, end - start), start):
            is_transfer = instruction.flow not in (x86_64.Flow.NEXT, x86_64.Flow.TRAP)
            assert is_transfer == (instruction.address in theirs), hex(instruction.address)
            count += is_transfer
    assert count > 500


def test_rules_derived_from_the_code_agree_with_the_compilers(binary):
    """These libraries have unwind data, which is the truth for what is derived without it."""
    table, epilogues, right, wrong, unknown = binary.unwind_table, Epilogues(binary), 0, 0, 0
    entries = list(zip(table.entry_starts.tolist(), table.entry_ends.tolist(), strict=True))
    for start, end in random.Random(6).sample(entries, 300):
        if table.has_frame_at(start):  # a cold part or a stub
            continue
        for each in x86_64.decode(binary.elf.bytes_at(start, end - start), start):
            rule, frame = table.rule_at(each.address), epilogues.frame_at(each.address)
            if each.is_padding or rule["kind"] != RuleKind.OFFSET:
                continue
            if frame is None:
                unknown += 1
            elif frame.base == REGISTER_NAMES[rule["cfa_register"]]:
                right += frame.offset == rule["cfa_offset"]
                wrong += frame.offset != rule["cfa_offset"]
    print(right, wrong, unknown)
    # Nothing follows for code that only throws or aborts.
    assert wrong < 0.005 * right and unknown < 0.15 * right
