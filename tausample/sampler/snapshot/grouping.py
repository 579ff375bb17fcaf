"""Groups the threads that are in the same frames of the program, and in the same MPI call.

What lies beneath that call is ignored, because a rank that waits by spinning is somewhere else in
the library at each observation.
"""

import dataclasses
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tausample.analysis.rules import mpi_names
from tausample.sampler.snapshot.model import Frame, Stack, Thread
from tausample.text import python_paths

# Libraries other than MPI's whose frames are not the program's own.
_SUPPORT_LIBRARY = re.compile(
    r"\[vdso|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+\w*|gfortran|[at]san|g?omp|iomp5)[.-]"
    r"|lib(pmi|pals|prrte|event|hwloc|uc[mpst]\b|uct_|fabric|psm|cxi|ibverbs|rdmacm|hcoll)"
    r"|lib(openblas|scipy_openblas|mkl_|cuda|hsa-|amdhip|nccl|rccl|tausample)"
)


@functools.cache
def _is_library(module: str) -> bool:
    return mpi_names.is_library(module) or bool(_SUPPORT_LIBRARY.match(os.path.basename(module)))


def _are_libraries(frames: Sequence[Frame]) -> list[bool]:
    """Marks the frames that are not the program's own.

    In Python's stacks all its lines count as own, but not the native code of its packages.
    """
    if not any(frame.is_python for frame in frames):
        return [_is_library(frame.module) for frame in frames]
    tests = (_is_library, python_paths.is_library, python_paths.is_interpreter)
    return [not f.is_python and any(test(f.module) for test in tests) for f in frames]


def _is_call(frame: Frame) -> bool:
    is_function = not (frame.is_inlined or frame.is_python)
    return is_function and bool(mpi_names.api_of_function(frame.function or ""))


def own_depth(frames: Sequence[Frame]) -> int:
    """Returns how many frames lead to the program's innermost. All that MPI calls is MPI's."""
    depth, entry = 0, None  # inside MPI, `entry` has the caller's module and the one it called
    for index, (frame, is_library) in enumerate(zip(frames, _are_libraries(frames), strict=True)):
        if frame.is_python:
            depth, entry = index + 1, None
        elif entry and (frame.module != entry[0] or frame.module == entry[1]):
            continue  # unless it calls the program back
        elif _is_call(frame) or mpi_names.is_library(frame.module):
            entry = frames[depth - 1].module if depth else None, frame.module
        elif not is_library:
            depth, entry = index + 1, None
    return depth


def parallel_call(frames: Sequence[Frame]) -> str | None:
    """Returns the MPI or OpenSHMEM function that the program is in, or None."""
    name = next((f.function for f in frames[own_depth(frames) :] if _is_call(f)), None)
    return name and mpi_names.public_name(name)


def identity(frame: Frame, is_innermost: bool) -> Hashable:
    """Returns a value that is equal for frames that count as the same.

    Without a source line, a caller is known by its address, and running code only by its function.
    """
    where = frame.line or (frame.start if is_innermost else frame.address)
    return os.path.basename(frame.module), frame.function, frame.file, where


def _identities(frames: Sequence[Frame]) -> list[Hashable]:
    return [identity(frame, index == len(frames)) for index, frame in enumerate(frames, 1)]


def signature(stack: Stack) -> Hashable:
    """Returns a value that is equal for stacks that belong in one group."""
    frames = stack.frames
    if not (depth := own_depth(frames)):
        # A helper is known by the libraries that it is in.
        modules = (os.path.basename(frame.module) for frame in frames)
        return tuple(dict.fromkeys(modules)) or stack.state
    own = zip(_are_libraries(frames)[:depth], _identities(frames), strict=False)
    identities = tuple(each for is_library, each in own if not is_library)
    return identities, parallel_call(frames)


def common_depth(stacks: Sequence[Stack]) -> int:
    """Returns how many outer frames all the stacks have in common, at every observation."""
    levels = zip(*(_identities(each.frames)[: each.steady_depth] for each in stacks), strict=False)
    depth = 0
    for level in levels:
        if len(set(level)) > 1:
            break
        depth += 1
    return depth


def distinct_stacks(observations: Sequence[Stack]) -> list[Stack]:
    """Merges a thread's observations into its distinct stacks, the commonest first.

    An observation with a cut stack counts only if there is no better one.
    """
    alike = defaultdict(list)
    for observation in [
        observation for observation in observations if not observation.cut
    ] or observations:
        alike[signature(observation)].append(observation)
    stacks = []
    for same in alike.values():
        states = Counter(observation.state for observation in same)
        shown = max(same, key=lambda observation: states[observation.state])
        steady_depth = common_depth([shown, *same])
        stacks.append(dataclasses.replace(shown, steady_depth=steady_depth, observations=len(same)))
    return sorted(stacks, key=lambda stack: -stack.observations)


class ThreadGroup(NamedTuple):
    """Threads whose stacks are alike."""

    threads: list[Thread]
    stacks: list[Stack]  # for each thread, the one that they share

    @property
    def is_of_helpers(self) -> bool:
        """Whether libraries have started the threads, which run none of the program's code."""
        frames = self.stacks[0].frames
        return not self.threads[0].is_main and not self.stacks[0].cut and not own_depth(frames)


def grouped(threads: Sequence[Thread]) -> list[ThreadGroup]:
    """Groups threads. One that moves joins the largest group whose stack it often had."""
    choices = []
    for thread in threads:
        kind = thread.program, thread.step, thread.world, thread.is_main, thread.rank is None
        often = (p for p in thread.stacks if 8 * p.observations >= thread.stacks[0].observations)
        choices.append({(kind, signature(stack)): stack for stack in often})
    popularity: Counter[Hashable] = Counter()
    observations: Counter[Hashable] = Counter()
    for each in choices:
        popularity.update(each.keys())
        observations.update({key: stack.observations for key, stack in each.items()})
    order = {
        key: (count, observations[key], -n) for n, (key, count) in enumerate(popularity.items())
    }
    groups: dict[Hashable, ThreadGroup] = defaultdict(lambda: ThreadGroup([], []))
    for thread, each in zip(threads, choices, strict=True):
        key = max(each, key=order.__getitem__)
        groups[key].threads.append(thread)
        groups[key].stacks.append(each[key])
    return list(groups.values())
