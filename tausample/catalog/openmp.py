"""OpenMP's timers that are treated specially, by TAU's names; its runtimes' files, and an event."""

import functools
import os
import re

from tausample.catalog.events import EventKind

PARALLEL_REGION = "OpenMP_Parallel_Region"
TASK = "OpenMP_Task"
# TAU has one timer of this name for all regions. A profile has one for each, named after it.
IMPLICIT_TASK = "OpenMP_Implicit_Task"
SINGLE = "OpenMP_Work_Single_Executor"
# The starts of the names of all waits for other threads or for tasks, and of all waits for a lock.
SYNC_PREFIX, MUTEX_PREFIX = "OpenMP_Sync_Region_", "OpenMP_Mutex_Waiting_"
WORKER = "OpenMP worker"  # the name of a thread that a runtime has started

# A wait for a lock that was taken at another line. Its stack is the one frame of that line.
_BEHIND = "OpenMP Lock Wait Behind Holder (us)"
LOCK_WAIT = EventKind("openmp.lock_wait", "us", _BEHIND, _BEHIND + " <file={file}, line={line:d}>")

_RUNTIME_FILE = re.compile(r"lib(gomp|omp|iomp5)[.-]")


@functools.lru_cache(1 << 10)
def is_runtime_file(path: str) -> bool:
    """Whether the binary at this path is an OpenMP runtime."""
    return bool(_RUNTIME_FILE.match(os.path.basename(path)))
