"""Forks and exits while a daemon thread allocates in callee.c, whose library is the argument."""

import ctypes
import os
import sys
import threading


def allocate(has_begun):
    ctypes.CDLL(sys.argv[1]).allocate_forever(has_begun)


has_begun = (ctypes.c_int * 1)()
threading.Thread(target=allocate, args=(has_begun,), daemon=True).start()
while not has_begun[0]:
    os.sched_yield()
if os.fork() == 0:
    block = bytearray(3_000_000)  # in the child
    os._exit(0)
sys.exit(os.wait()[1])
