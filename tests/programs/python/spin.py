"""Never ends: one thread computes in Python, and the main one sleeps."""

import os
import threading


def compute():
    while True: sum(range(9))  # computes  # fmt: skip  # noqa: E701


threading.Thread(target=compute, daemon=True).start()
os.write(1, b"ready\n")
os.read(os.pipe()[0], 1)  # sleeps
