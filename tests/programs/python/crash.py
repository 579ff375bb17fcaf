"""Faults in callee.c, whose library is the argument."""

import ctypes
import sys


def update(library):
    library.store(None)  # calls C


update(ctypes.CDLL(sys.argv[1]))  # calls update
