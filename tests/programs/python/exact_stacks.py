"""Sleeps and computes in `visit`, which it reaches in many ways. Prints each way's stack as JSON.

With the argument `attached`, it first waits for a line of input.
"""

import asyncio
import ctypes
import json
import multiprocessing
import os
import sys
import threading
import time

DEPTH = 600


def note(way, outer=()):
    """Prints the stack of the caller's caller, as the interpreter itself gives it."""
    frame, stack = sys._getframe(2), []
    while frame:
        code = frame.f_code
        stack.insert(0, [getattr(code, "co_qualname", code.co_name), frame.f_lineno])
        frame = frame.f_back
    os.write(1, json.dumps({"way": way, "stack": [*outer, *stack]}).encode() + b"\n")
    return [*outer, *stack]


def visit(way, outer=()):
    note(way, outer)
    end = time.thread_time() + 0.03
    while time.thread_time() < end:
        sum(range(300))
    time.sleep(0.02)  # the first may follow a storm of waits, and get no stack
    time.sleep(0.02)


def by_callback():
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(left, right):
        visit("callback")
        return 0

    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), ctypes.c_size_t(2), ctypes.c_size_t(4), compare)


class Größe:
    def __init__(self):
        visit("constructor")


def producer():
    yield visit("generator")


def relay():
    yield from producer()


async def leaf():
    await asyncio.sleep(0)
    visit("coroutine")


async def task():
    await asyncio.gather(leaf())


def descend(levels):
    return descend(levels - 1) if levels else visit("recursion")


def in_thread(number):
    if number % 2:
        visit("odd thread")
    else:
        visit("even thread")


def by_threads():
    """Each thread's state is freed before the next is made, which gets the same address."""
    for number in range(4):
        thread = threading.Thread(target=in_thread, args=(number,))
        thread.start()
        thread.join()


def in_child(has_child):
    visit("child" if has_child else "grandchild")
    if has_child:
        by_fork(has_child=False)


def by_fork(has_child=True):
    child = multiprocessing.get_context("fork").Process(target=in_child, args=(has_child,))
    child.start()
    child.join()


def entering():
    """Returns the code for a sub-interpreter, whose frames do not link to those that entered it."""
    with open(__file__, encoding="utf-8") as file:
        lines = file.read().splitlines()
    first, last = note.__code__.co_firstlineno - 1, by_callback.__code__.co_firstlineno - 1
    text = "\n".join(
        ["import json, os, sys, time", *("" for _ in lines[1:first]), *lines[first:last]]
    )
    return f"{text}\nvisit('sub-interpreter', {note('entering')})"


def by_subinterpreter():
    try:
        import _interpreters as interpreters
    except ImportError:
        import _xxsubinterpreters as interpreters
    other = interpreters.create()
    interpreters.run_string(other, entering())
    interpreters.destroy(other)


def waiting_for_input():
    return note("sleeper") and sys.stdin.readline


def main():
    if "attached" in sys.argv:
        waiting_for_input()()
    by_callback()
    Größe()
    list(relay())
    asyncio.run(task())
    descend(DEPTH)
    by_threads()
    by_fork()
    by_subinterpreter()


main()
