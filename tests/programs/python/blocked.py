"""Blocks in one kind of stack after another, and first prints what Python's own frames say of it.

Each line of standard input lets it go on. It runs on 3.9 and later.
"""

import asyncio
import json
import os
import sys
import threading


def block(case):
    frame, stack = sys._getframe(1), []
    while frame:
        code = frame.f_code
        stack.append((getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno))
        frame = frame.f_back
    facts = {"case": case, "pid": os.getpid(), "tid": threading.get_native_id(), "stack": stack}
    print(json.dumps(facts), flush=True)
    os.read(0, 1)


class Grid:
    def __init__(self, blocks):
        self.blocks = blocks
        if blocks:
            block("constructor")

    def __del__(self):
        if self.blocks:
            block("finalizer")

    @staticmethod
    def sort():
        sorted([1], key=lambda _: block("callback"))


def constructor_and_finalizer():
    """After some turns, the interpreter calls `__init__` through a frame of its own."""
    for turn in range(100):
        Grid(turn == 99)


def inner():
    try:
        block("generator")
        yield
    except KeyError:
        block("throw")
    yield


def outer():
    yield from inner()


def generator_and_throw():
    generator = outer()
    next(generator)
    generator.throw(KeyError)


async def leaf():
    await asyncio.sleep(0)
    block("coroutine")


async def branch():
    await leaf()


def recurse(depth, case):
    return recurse(depth - 1, case) if depth else block(case)


class Text(str):
    """Its instances keep their characters apart from the object."""


def under_other_names():
    def model(case):
        block(case)

    names = {"latin-1": "größe", "ucs2": "网格", "ucs4": "f\U0001d54f", "subclass": Text("sub网")}
    names |= {"surrogates": "a\udce9\ud800", "long name": "n" * 3000}
    for case, name in names.items():
        changes = {"co_name": name, "co_filename": name}
        if hasattr(model.__code__, "co_qualname"):
            changes["co_qualname"] = name
        type(model)(model.__code__.replace(**changes), globals())(case)


def traced():
    def tracer(frame, event, argument):
        return tracer

    sys.settrace(tracer)
    recurse(1, "traced")
    sys.settrace(None)


def in_thread():
    """In free-threaded 3.14, a second thread runs copies of the bytecode."""
    thread = threading.Thread(target=recurse, args=(2, "thread"))
    thread.start()
    thread.join()


def in_child():
    if pid := os.fork():
        os.waitpid(pid, 0)
    else:
        block("fork")
        os._exit(0)


Grid.sort()
constructor_and_finalizer()
generator_and_throw()
asyncio.run(branch())
recurse(200, "recursion")
recurse(700, "too deep")
under_other_names()
exec(compile("x = 1\n" * 40_000 + "block('large table')", "<large>", "exec"))
traced()
in_child()
in_thread()
