"""The interface by which the collector has BPF walk the frames of Python's interpreter."""

from typing import Protocol


class PythonMaps(Protocol):
    """BPF's table of the process images that have an interpreter."""

    def publish(self, image: int, interpreter: bytes, code_start: int, code_end: int) -> None:
        """Has BPF walk Python frames in a process image, and in the children that it forks.

        `interpreter` is a struct ts_python_interpreter. Its own code lies between the addresses.
        """

    def drop(self, image: int) -> None:
        """Forgets a process image's interpreter, if it has one."""

    def send_again(self) -> None:
        """Has BPF forget which descriptions and chains it has sent."""
