"""Names the call sites of uprobe timers in a thread that runs Python.

BPF gives both the return address and the innermost Python frame. The Python line is the site if the
call came through a binding, such as mpi4py. A call from other native code keeps its own line.
"""

from weakref import WeakKeyDictionary

from tausample.backend.events import PythonSite
from tausample.sampler.processes.files import MappedFile

# A file is a binding if it exports one of these. runtime/python/interpreter.c has the same rule.
_OF_BINDINGS = ("PyInit_MPI", "ffi_call", "PyInit__ctypes", "PyInit__cffi_backend")


class PythonSites:
    """The sites that BPF has sent, by hash, and which files are bindings."""

    def __init__(self) -> None:
        self.by_hash: dict[int, PythonSite] = {}
        self._is_binding: WeakKeyDictionary[MappedFile, bool] = WeakKeyDictionary()

    def is_binding(self, file: MappedFile) -> bool:
        if file not in self._is_binding:
            from tausample.symbolize.python import symbols

            exports = file.binary and symbols.exported(file.binary.elf, _OF_BINDINGS)
            self._is_binding[file] = bool(exports)
        return self._is_binding[file]
