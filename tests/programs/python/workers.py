"""Sorts with NumPy in a forked process, while two threads of its parent count and sleep."""

import multiprocessing
import sys
import threading
import time

import numpy as np

SECONDS = float(sys.argv[1])
VALUES = np.random.default_rng(1).random(300_000)


def repeat(task):
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        task()


def order():
    np.sort(VALUES, kind="stable")  # sorts


def count():
    sum(i * i for i in range(10_000))  # counts


def follow(child):
    child.join()  # waits


child = multiprocessing.get_context("fork").Process(target=repeat, args=[order])
child.start()
threads = [
    threading.Thread(target=repeat, args=[count]),
    threading.Thread(target=follow, args=[child]),
]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
