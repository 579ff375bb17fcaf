"""Spends SECONDS of CPU time on a few lines, and prints its ledger. It runs on 3.9 and later.

The ledger has each line's callers as Python's own frames give them, and its CPU seconds.
"""

import gc
import json
import os
import sys
import threading
import time
import types
import zlib

ROUNDS, TURNS = 3, 30_000
DATA = os.urandom(1 << 16)
stacks, turn = {}, types.SimpleNamespace(task=None)


def noted(value):
    """Notes the caller's stack, the first time in each task, and returns its argument."""
    if turn.task not in stacks:
        frame, stacks[turn.task] = sys._getframe(1), []
        while frame:
            stacks[turn.task].insert(0, (frame.f_code, frame.f_lineno))
            frame = frame.f_back
    return value


# Each of these loops stays on one line.
# fmt: off
def plain():
    for i in noted(range(TURNS)): i * i  # noqa: E701


def shared():
    for i in noted(range(TURNS)): i + i  # noqa: E701


class Grid:
    def relax(self):
        for i in noted(range(TURNS)): i - 1  # noqa: E701


def numbers():
    for i in noted(range(TURNS)): i // 3  # noqa: E701
    yield 1


async def compute():
    for i in noted(range(TURNS)): i % 7  # noqa: E701


def with_callback():
    def weight(_):
        for i in noted(range(TURNS)): i << 1  # noqa: E701
        return 0

    max([1], key=weight)
# fmt: on


def first_caller():
    shared()


def second_caller():
    shared()


def with_generator():
    sum(numbers())


async def serve():
    await compute()


def with_coroutine():
    for _ in serve().__await__():
        pass


def native():
    zlib.compress(noted(DATA))


def spend(task, seconds, ledger):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        task()
    ledger[turn.task] = ledger.get(turn.task, 0) + time.thread_time() - start


def spend_in_thread(*arguments):
    thread = threading.Thread(target=spend, args=arguments)
    thread.start()
    thread.join()


# Each task, what runs it, and its share.
PLAN = (
    (plain, spend, 0.2),
    (Grid().relax, spend, 0.15),
    (first_caller, spend, 0.15),
    (second_caller, spend, 0.06),
    (with_generator, spend, 0.08),
    (with_coroutine, spend, 0.08),
    (with_callback, spend, 0.08),
    (native, spend, 0.1),
    (plain, spend_in_thread, 0.1),
)


def qualified_name(code):
    """Before 3.11 only functions have one, and the nested one is gone."""
    if hasattr(code, "co_qualname"):
        return code.co_qualname
    if code in with_callback.__code__.co_consts:
        return f"with_callback.<locals>.{code.co_name}"
    functions = (each for each in gc.get_referrers(code) if isinstance(each, types.FunctionType))
    return next((each.__qualname__ for each in functions), code.co_name)


def main(seconds):
    ledger = {}
    # This much is not in the ledger, because a starved collector may not know the interpreter yet.
    spend(lambda: sum(range(TURNS)), seconds / 4, {})
    for _ in range(ROUNDS):
        for index, (task, run, share) in enumerate(PLAN):
            turn.task = index
            run(task, share * seconds / ROUNDS, ledger)
    rows = [
        {
            "stack": [(qualified_name(code), code.co_filename, line) for code, line in stack],
            "seconds": ledger[index],
        }
        for index, stack in stacks.items()
    ]
    print(json.dumps(rows), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
