"""The interface by which the collector has BPF walk the frames of Python's interpreter."""

from typing import NamedTuple, Protocol


class PythonProgram(NamedTuple):
    """An executable that runs an interpreter. Addresses are those of the interpreter's file."""

    inode: int
    size: int
    interpreter: bytes  # a struct ts_python_interpreter
    code_start: int
    code_end: int
    origin: int  # the start of the executable's code, or a function of a shared libpython
    slot: int  # 0, or where the loader puts that function's address, from the code's start


class PythonMaps(Protocol):
    """BPF's table of the process images that have an interpreter."""

    def publish(self, image: int, interpreter: bytes, code_start: int, code_end: int) -> None:
        """Has BPF walk Python frames in a process image, and in the children that it forks.

        `interpreter` is a struct ts_python_interpreter. Its own code lies between the addresses.
        """

    def expect(self, program: PythonProgram) -> None:
        """Has BPF walk Python frames in each process that executes a program from now on."""

    def drop(self, image: int) -> None:
        """Forgets a process image's interpreter, if it has one."""

    def send_again(self) -> None:
        """Has BPF forget which descriptions and chains it has sent."""
