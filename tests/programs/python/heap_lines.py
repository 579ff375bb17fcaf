"""Allocates blocks of telling sizes, and prints for each size the lines that led to it."""

import ctypes
import json
import sys
import threading
import traceback

libc = ctypes.CDLL(None)
ledger = {}


def counted(size):
    """Notes that the caller's line allocates so many bytes, and returns that number."""
    frames = traceback.extract_stack(sys._getframe(1))
    entry = ledger.setdefault(size, {"count": 0, "path": [(f.filename, f.lineno) for f in frames]})
    entry["count"] += 1
    return size


def churn():
    for _ in range(20):
        bytearray(counted(1_000_004) - 1)


def peak():
    return [None] * (counted(48_000_000) // 8)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def leak_in_callback(one, other):
    libc.malloc(counted(777_001))
    return 0


def leak_in_tree(depth):
    if depth:
        leak_in_tree(depth - 1)
        leak_in_tree(depth - 1)
    else:
        libc.malloc(counted(1_003))


def leak_in_thread():
    libc.malloc(counted(555_001))


churn()
peak()
ctypes.create_string_buffer(counted(2_000_003))
libc.qsort((ctypes.c_int * 2)(), 2, 4, leak_in_callback)
leak_in_tree(9)
thread = threading.Thread(target=leak_in_thread)
thread.start()
thread.join()
print(json.dumps(ledger))
