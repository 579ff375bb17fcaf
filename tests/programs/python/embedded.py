"""The script for embedding.cpp. The host calls `plan`, and then works for as long as that says."""

import time

import host

SECONDS = 0.15


def plan():
    end = time.thread_time() + SECONDS
    while time.thread_time() < end:
        sum(range(100_000))  # planning
    return SECONDS


def advance():
    host.step(plan)  # stepping


advance()
