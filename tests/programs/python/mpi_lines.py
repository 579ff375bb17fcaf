"""Calls MPI from several kinds of place, and prints how often rank 0 did so from each line.

The argument is a folder with the package `installed`, which wraps a call.
"""

import collections
import json
import sys
import threading

from mpi4py import MPI

sys.path.insert(0, sys.argv[1])
import installed

world = MPI.COMM_WORLD
ledger = collections.Counter()


def counted(function):
    """Notes a call of an MPI function on the caller's line, and returns the communicator."""
    caller = sys._getframe(1)
    ledger[function, caller.f_code.co_name, caller.f_code.co_filename, caller.f_lineno] += 1
    return world


def two_lines():
    for step in range(30):
        counted("MPI_Barrier").Barrier()
        if step % 3 == 0:
            counted("MPI_Barrier").Barrier()


def broadcasts():
    for _ in range(5):
        yield counted("MPI_Bcast").Bcast(bytearray(8))


def in_thread():
    counted("MPI_Barrier").Barrier()


two_lines()
list(broadcasts())
for _ in range(7):
    installed.synchronise(counted("MPI_Barrier"))
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
# Each code object takes the place of the last, with its name and file. Only the line differs.
for line in range(200):
    exec(compile("\n" * (line % 50) + "counted('MPI_Barrier').Barrier()", "made.py", "exec"))
if world.rank == 0:
    print(json.dumps(list(ledger.items())))
