"""Tells the BPF programs which process images have an interpreter, and how that is laid out."""

import struct

import numpy as np

from tausample.bpf import libbpf
from tausample.bpf.python import layouts
from tausample.columns.tables import Array


class LocalPythonMaps:
    """The `PythonMaps` of BPF programs that this process has loaded."""

    def __init__(self, programs: libbpf.Object, state: Array) -> None:
        self._images, self._state = programs.map("ts_python_images"), state

    def publish(self, image: int, interpreter: bytes, code_start: int, code_end: int) -> None:
        value = np.array((interpreter, code_start, code_end), layouts.IMAGE)
        self._images.update(struct.pack("I", image), value.tobytes())
        if not self._state["python_epoch"][0]:
            self.send_again()

    def drop(self, image: int) -> None:
        self._images.delete(struct.pack("I", image))

    def send_again(self) -> None:
        self._state["python_epoch"] += 1
