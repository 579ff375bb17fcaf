"""Prints the nanoseconds of a quick MPI call or of an allocation, in the fastest of many turns."""

import importlib
import sys
import time
from collections.abc import Callable

CALLS, TURNS, DEPTH = 2000, 150, 10


def fastest(function: Callable[..., object], *arguments: object) -> float:
    turns = []
    for _ in range(TURNS):
        start = time.thread_time_ns()
        for _ in range(CALLS):
            function(*arguments)
        turns.append(time.thread_time_ns() - start)
    return min(turns) / CALLS


def beneath(depth: int, function: Callable[..., object], *arguments: object) -> float:
    return beneath(depth - 1, function, *arguments) if depth else fastest(function, *arguments)


if sys.argv[1] == "mpi":
    print(beneath(DEPTH - 3, importlib.import_module("mpi4py.MPI").COMM_WORLD.Get_rank))
else:
    print(beneath(DEPTH - 3, bytes, 600))
