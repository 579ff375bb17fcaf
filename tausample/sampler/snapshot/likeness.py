"""Decides which threads are alike: those in the same frames of the program, and the same MPI call.

What lies beneath that call is left aside, because a rank that waits by spinning is somewhere else
in the library at each look.
"""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tausample.sampler.snapshot.model import Frame, Place, Thread

_PARALLEL_CALL = re.compile(r"P?MPIX?_[A-Z][a-z]\w*|p?mpi_\w+_(f08_)?|p?shmem_\w+")
_PARALLEL_LIBRARY = re.compile(r"lib(mpi|oshmem|sma[.-]|open-(pal|rte))|mca_")
_SUPPORT_LIBRARY = re.compile(
    r"\[vdso|ld-|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+\w*|gfortran|[at]san|g?omp|iomp5)[.-]"
    r"|lib(pmi|pals|prrte|event|hwloc|uc[mpst]\b|uct_|fabric|psm|cxi|ibverbs|rdmacm|hcoll)"
    r"|lib(openblas|scipy_openblas|mkl_|cuda|hsa-|amdhip|nccl|rccl|tausample)"
)


@functools.cache
def _is_library(module: str) -> bool:
    name = os.path.basename(module)
    return bool(_PARALLEL_LIBRARY.match(name) or _SUPPORT_LIBRARY.match(name))


def _is_call(frame: Frame) -> bool:
    return not frame.is_inlined and bool(_PARALLEL_CALL.fullmatch(frame.function or ""))


def own_depth(frames: Sequence[Frame]) -> int:
    """How many frames lead to the program's innermost. All that MPI calls counts as MPI."""
    depth, entry = 0, None
    for index, frame in enumerate(frames):
        if entry and (frame.module != entry[0] or frame.module == entry[1]):
            continue  # unless it calls the program back
        if _is_call(frame) or _PARALLEL_LIBRARY.match(os.path.basename(frame.module)):
            entry = frames[depth - 1].module if depth else None, frame.module
        elif not _is_library(frame.module):
            depth, entry = index + 1, None
    return depth


def parallel_call(frames: Sequence[Frame]) -> str | None:
    """The MPI or OpenSHMEM function that the program is in, by the name that it calls it."""
    name = next((f.function for f in frames[own_depth(frames) :] if _is_call(f)), None)
    return name and re.sub(r"^[Pp]", "", name)


def identity(frame: Frame, is_innermost: bool) -> Hashable:
    """Without a line, a caller is told by its address, and running code only by its function."""
    where = frame.line or (frame.start if is_innermost else frame.address)
    return os.path.basename(frame.module), frame.function, frame.file, where


def _identities(frames: Sequence[Frame]) -> list[Hashable]:
    return [identity(frame, index == len(frames)) for index, frame in enumerate(frames, 1)]


def signature(place: Place) -> Hashable:
    frames = place.frames
    if not (depth := own_depth(frames)):
        # A helper is known by the libraries that it is in.
        modules = (os.path.basename(frame.module) for frame in frames)
        return tuple(dict.fromkeys(modules)) or place.state
    own = zip(frames[:depth], _identities(frames), strict=False)
    return *(each for frame, each in own if not _is_library(frame.module)), parallel_call(frames)


def common_depth(places: Sequence[Place]) -> int:
    """How many of the first one's frames all have, at every look."""
    levels = zip(*(_identities(each.frames)[: each.steady] for each in places), strict=False)
    depth = 0
    for level in levels:
        if len(set(level)) > 1:
            break
        depth += 1
    return depth


def as_places(looks: Sequence[Place]) -> list[Place]:
    """Sums up a thread's looks. One with a cut stack counts only if there is no better."""
    alike = defaultdict(list)
    for look in [look for look in looks if not look.cut] or looks:
        alike[signature(look)].append(look)
    places = []
    for same in alike.values():
        states = Counter(look.state for look in same)
        shown = max(same, key=lambda look: states[look.state])
        steady = common_depth([shown, *same])
        places.append(Place(shown.frames, steady, len(same), shown.state, shown.cut))
    return sorted(places, key=lambda place: -place.looks)


class Alike(NamedTuple):
    threads: list[Thread]
    places: list[Place]  # for each thread, the one that they share

    @property
    def is_of_helpers(self) -> bool:
        """Threads that libraries have started, and that run none of the program's code."""
        frames = self.places[0].frames
        return not self.threads[0].is_main and not self.places[0].cut and not own_depth(frames)


def grouped(threads: Sequence[Thread]) -> list[Alike]:
    """A thread that moves joins the most popular of the places at which it was often seen."""
    choices = []
    for thread in threads:
        kind = thread.program, thread.step, thread.is_main, thread.rank is None
        often = (p for p in thread.places if 8 * p.looks >= thread.places[0].looks)
        choices.append({(kind, signature(place)): place for place in often})
    popularity: Counter[Hashable] = Counter()
    looks: Counter[Hashable] = Counter()
    for each in choices:
        popularity.update(each.keys())
        looks.update({key: place.looks for key, place in each.items()})
    order = {key: (count, looks[key], -n) for n, (key, count) in enumerate(popularity.items())}
    groups: dict[Hashable, Alike] = defaultdict(lambda: Alike([], []))
    for thread, each in zip(threads, choices, strict=True):
        key = max(each, key=order.__getitem__)
        groups[key].threads.append(thread)
        groups[key].places.append(each[key])
    return list(groups.values())
