"""Spends CPU time in two greenlets, of which the first starts the second. Prints their seconds."""

import json
import os
import time
import zlib

from greenlet import greenlet

ROUNDS, SECONDS = 12, 0.025
DATA = os.urandom(1 << 16)
ledger, kept = {"count": 0.0, "compress": 0.0}, []


def count():
    for i in range(30_000):
        i * i


def compress():
    zlib.compress(DATA)  # compresses


def spend(task, seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        task()
    ledger[task.__name__] += time.thread_time() - start


def counter():
    for _ in range(ROUNDS):
        spend(count, SECONDS)
        second.switch()


def compressor():
    kept.append(bytearray(7_000_000))
    while True:
        spend(compress, SECONDS)
        first.switch()


first, second = greenlet(counter), greenlet(compressor)
# A starved collector may not know the interpreter and its modules before this.
while time.thread_time() < 0.3:
    sum(range(1000))
first.switch()
print(json.dumps(ledger))
