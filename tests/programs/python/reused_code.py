"""Makes, runs and frees code objects for SECONDS of CPU time, and then kills itself.

Function number N is `made_N` in the file `<made N>`, has its loop on line N % 100 + 2, and is
called by `even` or `odd` as N is. They take from microseconds to milliseconds.
"""

import itertools
import os
import signal
import sys
import time
import types

TEMPLATE = compile("def made(n):\n  for i in range(n): pass", "", "exec").co_consts[0]


def made(number):
    names = {"co_name": f"made_{number}", "co_filename": f"<made {number}>"}
    if hasattr(TEMPLATE, "co_qualname"):
        names["co_qualname"] = names["co_name"]
    return types.FunctionType(TEMPLATE.replace(co_firstlineno=number % 100 + 1, **names), globals())


def even(number, turns):
    made(number)(turns)


def odd(number, turns):
    made(number)(turns)


numbers = itertools.count()
for turns in 100, 10_000, 500_000:
    end = time.thread_time() + float(sys.argv[1]) / 3
    while time.thread_time() < end:
        even(next(numbers), turns)
        odd(next(numbers), turns)
os.kill(os.getpid(), signal.SIGKILL)
