"""Spends SECONDS of CPU time in the kernel on one line, and sleeps as long on another."""

import os
import sys
import time


def copy(seconds):
    fd, end = os.open("/dev/urandom", os.O_RDONLY), time.thread_time() + seconds
    block = bytearray(4 << 20)
    while time.thread_time() < end:
        os.readv(fd, [block])  # copies
        time.sleep(0.01)  # sleeps


copy(float(sys.argv[1]))
