"""The rarer forms of DWARF and ELF against binutils, and the described calls against headers."""

import contextlib
import re
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, line_of

from tausample.runtime import apis
from tausample.symbolize.binary import Binary
from tausample.symbolize.debug_files.lookup import DebugSearch
from tausample.symbolize.names import resolver
from tausample.symbolize.unwind.native import REGISTER_NAMES, RuleKind

# What the headers call the argument of each field.
PARAMETERS = {
    "buffer": r"(send|recv)buf|ptr",
    "count": r"\w*cou(nt|nts|t)|ndims|level|len|nlong|nelems|nreduce|size",
    "factor": r"partitions|PE_size",
    "type": r"\w*types?",
    "peer": r"dest|source|root|target_rank|pe",
    "comm": r"\w*comm\w*|win",
    "request": r"\w*requests?",
    "status": r"\w*status(es)?",
    "done": r"flag",
    "index": r"inde?x|array_of_indices|dims",
    "other_count": r"\w*counts?|size",
    "other_type": r"\w*types?",
    "other_peer": r"dest",
    "tag": r"(recv)?tag",
    "other_tag": r"sendtag",
}


def run(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


@contextlib.contextmanager
def opened(path):
    with open(path, "rb") as file:
        binary = Binary(file.fileno(), str(path), DebugSearch())
        yield binary
        assert not binary.problems


def addresses_in(path):
    return {name: int(at, 16) for at, name in re.findall(r"(\w{16}) T (\w+)", run("nm", path))}


def odd_frames(build):
    return build("odd_frames.s", "-shared", "-nostdlib", compiler="gcc")


def test_signal_frames_however_they_are_described(build):
    library = odd_frames(build)
    assert re.search(r'Augmentation: +"S"', run("readelf", "-wf", library))
    with opened(library) as binary:
        for name in ("restorer", "plain_restorer"):
            rule = binary.unwind_table.rule_at(addresses_in(library)[name])
            assert rule["kind"] == RuleKind.SIGNAL, name


def test_an_expression_leaves_the_cfas_register_and_offset_alone(build):
    library = odd_frames(build)
    theirs = dict(re.findall(r"^(\w{16}) (\S+)", run("readelf", "-wF", library), re.MULTILINE))
    places = addresses_in(library)
    with opened(library) as binary:
        loaded, unknown, *plain = (
            binary.unwind_table.rule_at(places[name])
            for name in ("offset_changed", "unknown_expression", "register_changed", "restored")
        )
    assert theirs[f"{places['offset_changed']:016x}"] == "exp"
    assert (loaded["kind"], loaded["cfa_offset"], loaded["cfa_extra"]) == (RuleKind.LOAD, 56, 8)
    assert unknown["kind"] == RuleKind.NONE
    for name, rule in zip(("register_changed", "restored"), plain, strict=True):
        ours = f"{REGISTER_NAMES[rule['cfa_register']]}{rule['cfa_offset']:+}"
        assert (rule["kind"], ours) == (RuleKind.OFFSET, theirs[f"{places[name]:016x}"])


def test_more_sections_than_the_header_can_count(folder):
    count = 0x10000
    parts = (f'.section .s{n},"ax"\n.globl f{n}\nf{n}: ret\n.size f{n},1\n' for n in range(count))
    Path("many.s").write_text("".join(parts) + ".data\n.globl variable\nvariable: .long 0\n")
    run("gcc", "-nostdlib", "-static", "-fuse-ld=lld", "-Wl,-e,f0", "many.s", "-o", "many")
    assert re.search(r"Number of section headers: +0 \(", run("readelf", "-h", "many"))
    theirs = addresses_in("many")
    with opened("many") as binary:
        assert {each.name: each.address for each in binary.symbols.containing("")} == theirs
        assert len(theirs) == count and binary.elf.section(".s65535").address == theirs["f65535"]


def test_sections_compressed_in_gnus_old_way(folder):
    flags = ("-O2", "-g", "-fno-asynchronous-unwind-tables")
    run("gcc", *flags, PROGRAMS / "simple.c", "-o", "plain")
    run("objcopy", "--compress-debug-sections=zlib-gnu", "plain", "packed")
    assert ".zdebug_frame" in run("readelf", "-SW", "packed")
    start = addresses_in("plain")["outer"]
    with opened("plain") as plain, opened("packed") as packed:
        inside = list(range(*plain.unwind_table.entry_at(start)))
        assert packed.unwind_table.rows.tolist() == plain.unwind_table.rows.tolist()
        scopes = resolver.resolve(packed, inside)
        assert scopes == resolver.resolve(plain, inside)
    assert line_of("simple.c", "/* burning") in {each[-1].line for each in scopes.values()}


@pytest.mark.parametrize(
    "api, compiler", [("mpi", "mpicc.mpich"), ("mpi", "mpicc.openmpi"), ("shmem", "oshcc")]
)
def test_described_arguments_are_where_the_header_has_them(api, compiler):
    header = run(compiler, "-E", "-P", "-include", f"{api}.h", "-x", "c", "/dev/null")
    described, count = apis.functions(api), 0
    for name, listed in dict(re.findall(r"(\w+) ?\(([^()]*)\)", header)).items():
        shape = described[name].shape if name in described else apis.NO_SHAPE
        if "MPI_Psend_init_c" not in header:
            shape = apis.with_former_width(shape)
        flags = apis.Flag(int.from_bytes(shape[:2], "little"))
        parameters = [
            each.strip(" \n[]")
            for each in listed.split(",")
            if not re.fullmatch(r"\s*(float|(long )?double) \w+", each)
        ]
        for field, position in zip(apis.POSITIONS, shape[5:], strict=True):
            if position:
                parameter, count = parameters[position - 1], count + 1
                assert re.search(rf"\b({PARAMETERS[field]})$", parameter), (name, field)
                if field == "count":
                    is_wide = bool(re.search("MPI_Count|size_t", parameter))
                    assert is_wide == (apis.Flag.WIDE in flags), name
                if field == "comm" and apis.Flag.OPERATION in flags:
                    assert parameters[position - 2] == "MPI_Op op", name
    assert count > 300


def test_fortrans_names_for_large_counts():
    """The first two are as MPICH 5.0 exports them."""
    for symbol in ("mpi_send_c_f08ts_", "mpi_type_size_c_f08_", "mpi_send_f08ts_large_"):
        function = apis.entry_for(symbol).function.name
        assert function == ("MPI_Send_c" if "send" in symbol else "MPI_Type_size_c")
