"""Attaches programs to the kernel's own events, where libbpf's section names cannot say how."""

import os
from concurrent.futures import ThreadPoolExecutor

from tausample.linux import syscalls
from tausample.linux.perf_events import Attributes


class KernelLinks:
    """A set of BPF links that are closed together."""

    def __init__(self) -> None:
        self._fds: list[int] = []

    def to_raw_tracepoint(self, program_fd: int, tracepoint: str) -> None:
        """Attaches a program to a raw tracepoint. Raises FileNotFoundError if there is none."""
        self._fds.append(syscalls.open_raw_tracepoint(tracepoint, program_fd))

    def to_event(self, program_fd: int, attributes: Attributes, cpu: int, cookie: int = 0) -> None:
        """Opens a perf event for all tasks on a CPU, and attaches a program to it.

        A tracepoint's or kprobe's program runs on every CPU, whichever CPU its event is on.
        """
        event = attributes.open(-1, cpu)
        try:
            self._fds.append(syscalls.link_to_event(program_fd, event, cookie))
        finally:
            os.close(event)

    def close(self) -> None:
        """Closes the links in parallel, so that they share the kernel's grace periods."""
        with ThreadPoolExecutor(32) as closers:
            closers.map(os.close, self._fds)
        self._fds = []
