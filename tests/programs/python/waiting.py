"""Sleeps, waits for a thread, and copies in the kernel, each on a line of its own."""

import os
import sys
import threading
import time


def nap():
    time.sleep(0.3)  # sleeps


def follow():
    thread = threading.Thread(target=nap)
    thread.start()
    thread.join()  # joins


def copy(seconds):
    fd, end = os.open("/dev/urandom", os.O_RDONLY), time.thread_time() + seconds
    block = bytearray(1 << 20)
    while time.thread_time() < end:
        os.readv(fd, [block])  # copies


follow()
copy(float(sys.argv[1]))
