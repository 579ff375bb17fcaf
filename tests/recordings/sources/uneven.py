"""Three marked lines on MPI ranks: a loop in Python that grows with the rank, LAPACK, and a sort.

Each rank writes the CPU seconds of the three functions to ledger.RANK.
"""

import json
import time

import numpy as np
from mpi4py import MPI

ledger = {}


def count_collisions(particles):
    found = 0
    for index in range(particles):  # loop
        found += index * index % 11 == 3  # loop
    return found


def modes(stiffness):
    return np.linalg.eigvalsh(stiffness)  # lapack


def by_depth(depths):
    return np.sort(depths, kind="stable")  # sort


def spend(seconds, function, argument):
    """Calls a function until it has taken so much CPU time."""
    began = time.thread_time()
    while time.thread_time() - began < seconds:
        function(argument)
    name = function.__name__
    ledger[name] = ledger.get(name, 0) + time.thread_time() - began


world = MPI.COMM_WORLD
values = np.sin(np.arange(90_000.0) ** 2)
for _ in range(2):
    spend(0.1 + 0.3 * world.rank, count_collisions, 100_000)
    spend(0.06, modes, values.reshape(300, 300))
    spend(0.06, by_depth, values)
    world.Barrier()
with open(f"ledger.{world.rank}", "w") as file:
    json.dump(ledger, file)
