"""Waits for another process to reach a state."""

import time


def wait_until(condition, what):
    """Polls for a state that the kernel gives no event for, and returns the condition's value."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def read_until(stream, text):
    """Reads lines until `text` has come, and returns them."""
    seen = ""
    while text not in seen:
        line = stream.readline()
        assert line, f"no {text!r} in {seen!r}"
        seen += line
    return seen
