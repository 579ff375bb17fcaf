"""Tells the BPF programs which process images have an interpreter, and how that is laid out."""

import struct
from collections.abc import Callable, Collection

import numpy as np

from tausample.backend.python_maps import PythonProgram
from tausample.bpf import libbpf
from tausample.bpf.python import layouts
from tausample.columns.tables import Array

# The programs whose twins also walk Python frames. Verifying those takes time, so unless Python is
# expected they are loaded when it appears. Each program then passes on to its twin by a tail call.
TWINS = {"ts_switch": "ts_py_switch", "ts_signal": "ts_py_signal"}


class LocalPythonMaps:
    """The `PythonMaps` of BPF programs that this process has loaded."""

    def __init__(
        self,
        programs: libbpf.Object,
        state: Array,
        load_twins: Callable[[Collection[str]], libbpf.Object] | None,
    ) -> None:
        """`load_twins` is None if `programs` has them."""
        self._programs, self._state, self._load_twins = programs, state, load_twins
        self._images = programs.map("ts_python_images")
        self.lacks_twins = False

    def publish(self, image: int, interpreter: bytes, code_start: int, code_end: int) -> None:
        value = np.array((interpreter, code_start, code_end), layouts.IMAGE)
        self._images.update(struct.pack("I", image), value.tobytes())
        self._turn_on()

    def expect(self, program: PythonProgram) -> None:
        """If the table is full, the program's processes wait for `publish`."""
        image = program.interpreter, program.code_start, program.code_end
        value = np.array((image, program.origin, program.slot), layouts.PROGRAM)
        file = struct.pack("QQ", program.inode, program.size)
        self._programs.map("ts_python_programs").update(file, value.tobytes())
        self._turn_on()

    def _turn_on(self) -> None:
        if not self._state["python_epoch"][0]:
            self.send_again()
        self._add_twins()

    def _add_twins(self) -> None:
        load, self._load_twins = self._load_twins, None
        if load is None:
            return
        try:
            twins = load(TWINS.values())
        except OSError:
            self.lacks_twins = True
            return
        for program, twin in TWINS.items():
            fd = struct.pack("I", twins.program_fd(twin))
            self.lacks_twins |= not self._programs.map(f"{program}_twin").update(bytes(4), fd)

    def drop(self, image: int) -> None:
        self._images.delete(struct.pack("I", image))

    def send_again(self) -> None:
        self._state["python_epoch"] += 1
