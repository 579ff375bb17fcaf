"""Refuses the uprobes that would slow every process on the node.

bpf/uprobes/system_files.py says why they would.
"""

import functools
import os
from collections.abc import Sequence

from tausample.bpf.uprobes import system_files
from tausample.catalog import selection as notes
from tausample.catalog.notes import Note
from tausample.errors import TausampleError
from tausample.sampler.processes.files import Files, MappedFile
from tausample.sampler.settings.patterns import Pattern

_LEAST_POINTS_OF_A_FUNCTION = 2  # its entry and an exit


class NodeLoad:
    """The limits on uprobes in the system's shared libraries.

    `is_allowed` stands for --allow-node-slowdown. `points_by_policy` is the daemon's limit on
    probe points, which no flag lifts.
    """

    def __init__(self, is_allowed: bool, points_by_policy: int | None) -> None:
        self._is_allowed, self._points_by_policy = is_allowed, points_by_policy

    def refusal(self, file: MappedFile, function_count: int) -> Note | None:
        """Returns a note if uprobes on that many functions of a file are over a limit."""
        if not function_count or file.fd is None:
            return None
        refuse = functools.partial(notes.SLOWS_THE_NODE, path=file.path, count=function_count)
        is_systems, most = system_files.has(file.fd), self._points_by_policy
        if is_systems and most is not None and function_count * _LEAST_POINTS_OF_A_FUNCTION > most:
            return refuse(limit=most, by_policy=True)
        is_shared = is_systems or system_files.has_name_of_one(file.path)
        if is_shared and function_count > system_files.MOST_FUNCTIONS and not self._is_allowed:
            return refuse(limit=system_files.MOST_FUNCTIONS, by_policy=False)
        return None

    def check_patterns(self, patterns: Sequence[Pattern], files: Files) -> None:
        """Raises TausampleError, before the program starts, for patterns that are over a limit."""
        with_modules = [pattern for pattern in patterns if pattern.module]
        named = [pattern.module_path for pattern in with_modules if pattern.module_path]
        for path in dict.fromkeys(map(os.path.realpath, [*named, *system_files.paths()])):
            covering = [pattern for pattern in with_modules if pattern.covers(path)]
            if covering and (file := files.at_path(path)) and file.binary:
                found = {s.address for pattern in covering for s in pattern.select(file.binary)}
                if refusal := self.refusal(file, len(found)):
                    raise TausampleError(*notes.node_slowdown(**refusal.values))
