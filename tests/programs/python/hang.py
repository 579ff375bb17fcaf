"""Four ranks that hang: two in one barrier, one in another, and one that locks twice."""

import os
import threading

from mpi4py import MPI

world = MPI.COMM_WORLD


def say_ready():
    os.write(1, b"ready\n")


def step():
    say_ready()
    if world.rank == 2:
        lock = threading.Lock()
        lock.acquire()
        lock.acquire()  # stuck on a lock
    elif world.rank == 3:
        world.Barrier()  # the odd barrier
    else:
        world.Barrier()  # the usual barrier


step()  # calls step
