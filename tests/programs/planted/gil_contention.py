"""Shares pure Python work among threads. With the argument `processes` that is cured."""

import sys
from multiprocessing import Process
from threading import Thread

WORKERS, STEPS = 2, 12_000_000


def scramble(steps):
    state = 1
    for _ in range(steps):
        state = (state * 75 + 74) % 65537  # the cause
    return state


kind = Process if sys.argv[1:] == ["processes"] else Thread
workers = [kind(target=scramble, args=(STEPS,)) for _ in range(WORKERS)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
