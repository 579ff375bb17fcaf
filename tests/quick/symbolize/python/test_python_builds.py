"""Recognising an interpreter in a file: this one, and copies of it that are made to differ."""

import os
import platform
import shutil
import struct
import subprocess
import sys

import pytest
from support import python_frames

from tausample.sampler.processes.files import Files
from tausample.symbolize.elf.file import SHT_DYNSYM
from tausample.symbolize.python import builds, debug_offsets, symbols
from tausample.symbolize.python.interleaving import Part
from tausample.symbolize.python.layouts import LAYOUTS


@pytest.fixture(scope="module")
def own():
    return python_frames.interpreter_of(os.getpid())


def recognise_patched(own, folder, name, offset, data):
    """Recognises a copy of the interpreter in which a variable has other contents."""
    elf, path = own.file.binary.elf, shutil.copy(own.file.path, folder)
    with open(path, "r+b") as file:
        file.seek(
            elf.offset_of(symbols.definitions(elf, SHT_DYNSYM, [name])[name].address) + offset
        )
        file.write(data)
    return builds.recognise(Files().at_path(path).binary)


def test_this_python_is_known_with_the_addresses_that_it_gives_itself(own):
    assert own.build.version.removesuffix("t") == platform.python_version()
    assert own.code_type == id(type((lambda: None).__code__)) and not own.is_embedded


def test_every_far_jump_of_the_loop_that_keeps_its_frame_stays_in_the_loop(own):
    """Conditional jumps are never tail calls, so objdump's show where the cold part is."""
    (start, end), *_ = own.build.own_code.loop_ranges
    bounds = f"--start-address={start}", f"--stop-address={end}"
    command = ["objdump", "-d", "--no-show-raw-insn", *bounds, own.file.path]
    rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
    jumps = [row for row in rows if len(row) > 2 and row[1][0] == "j" and row[1] != "jmp"]
    assert {own.build.own_code.part_at(int(row[2], 16)) for row in jumps} == {Part.LOOP}
    assert own.build.own_code.part_at(end + 64) == Part.INTERPRETER


@pytest.mark.parametrize(
    ("number", "text"),
    [(0x030F00F0, "3.15.0"), (0x040B00F0, "4.11.0"), (sys.hexversion & ~0xFFFF | 0xA3, ".0a3")],
)
def test_another_version_or_an_alpha_gets_a_note(own, tmp_path, number, text):
    note = recognise_patched(own, tmp_path, "Py_Version", 0, struct.pack("I", number))
    assert note.code == "python.unknown_version" and f"{text}." in note.text


def test_a_build_with_larger_code_objects_gets_a_note(own, tmp_path):
    layout = own.build.layout
    size = struct.pack("Q", layout.code_size + 16)
    note = recognise_patched(own, tmp_path, "PyCode_Type", layout.object_length + 16, size)
    assert note.code == "python.unknown_build"


def test_the_interpreters_own_offsets_move_the_thread_list_and_refuse_anything_else():
    layout, indices = LAYOUTS[13, False], debug_offsets.INDICES[13]

    def confirmed(**changes):
        words = [0] * (debug_offsets.SIZE // 8)
        words[1] = 0x030D02F0
        for name, index in indices.items():
            words[index] = changes.get(name, getattr(layout, name))
        return debug_offsets.confirm(layout, struct.pack(f"{len(words)}Q", *words))

    assert confirmed() == layout and confirmed(frame_owner=72) is None
    assert confirmed(interpreter_threads=8000) == layout._replace(interpreter_threads=8000)
