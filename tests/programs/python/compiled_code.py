"""Compiles, calls and frees functions without end. Each one's name, file and line tell its number.

After so many CPU seconds, it prints how often a code object had an earlier one's address.
"""

import sys
import time

PADDINGS = 97


def source(number):
    lines = [""] * (number % PADDINGS)
    lines += [f"def callee_{number}(): return sum(range(6000))"]
    lines += [f"def caller_{number}(): return callee_{number}()"]
    return "\n".join(lines)


def main(seconds):
    number, addresses, end = 100_000, set(), time.thread_time() + seconds
    while True:
        number += 1
        names = {}
        exec(compile(source(number), f"made_{number}.py", "exec"), names)
        addresses.add(id(names[f"callee_{number}"].__code__))
        names[f"caller_{number}"]()
        names.clear()
        if end and time.thread_time() > end:
            print("reused", number - 100_000 - len(addresses), flush=True)
            end = 0


print("ready", flush=True)
sys.stdin.readline()
main(float(sys.argv[1]))
