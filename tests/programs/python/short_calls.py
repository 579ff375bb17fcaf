"""Spends SECONDS of CPU time in calls of under a microsecond, and in a loop with no call.

Each function's name says which may call it: `a_b` is called by `a` alone. The native calls each
have a line of their own. It prints the CPU seconds of `calls` and of `loop`.
"""

import json
import math
import sys
import time
import zlib

DATA = bytes(600)


def calls_left_near(x):
    return x + 1


def calls_left_far(x):
    return x * x + 2 * x


def calls_right_near(x):
    return x - 1


def calls_right_far(x):
    return x * x - 2 * x


def calls_left(x):
    y = calls_left_near(x)
    z = calls_left_far(x)
    return y + z


def calls_right(x):
    y = calls_right_near(x)
    z = calls_right_far(x)
    return y + z


def calls():
    for i in range(1000):
        calls_left(i)
        zlib.crc32(DATA)
        calls_right(i)
        zlib.adler32(DATA)
        math.cos(1e22 + i)


def loop():
    total = 0
    for i in range(10_000):
        total += i % 7


def main(seconds):
    ledger = {"calls": 0.0, "loop": 0.0}
    while sum(ledger.values()) < seconds:
        for task in calls, loop:
            start = time.thread_time()
            task()
            ledger[task.__name__] += time.thread_time() - start
    print(json.dumps(ledger))


main(float(sys.argv[1]))
