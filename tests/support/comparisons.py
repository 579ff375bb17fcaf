"""Writes runs whose truth is known, and reads what `compare` makes of them."""

from html.parser import HTMLParser

import numpy as np

from support.commands import tausample
from support.tau_support import APPLICATION, write_profile

HOSTILE = "<img src=x onerror=alert(1)>$a$"


def compare(*arguments, status=0):
    return tausample("compare", *arguments, status=status)


def write_run(name, timers=(), samples=(), ranks=1, threads=1, events=(), **metadata):
    """Timers have milliseconds, and samples, each of 1 ms, their number."""
    timers, samples = dict(timers), dict(samples)
    outside, context = 1000 * sum(samples.values()), f"{APPLICATION} => [CONTEXT] {APPLICATION}"
    rows = [(APPLICATION, 1, len(timers), outside, outside + 1000 * sum(timers.values()))]
    rows += [(timer, 1, 0, 1000 * time, 1000 * time) for timer, time in timers.items()]
    rows += [(f"{context} => [SAMPLE] {f}", n, 0, 1000 * n, 1000 * n) for f, n in samples.items()]
    for rank, thread in np.ndindex(ranks, threads):
        write_profile(name, rows, events, f"{rank}.0.{thread}", **metadata)
    return name


def verdicts(comparison):
    return dict(zip(comparison.rows["name"], comparison.rows["verdict"], strict=True))


class Page(HTMLParser):
    """The tags and the texts of some HTML."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def write_study():
    """Work that divides, a part that does not, and messages that grow."""
    for ranks in (1, 2, 4):
        timers = {HOSTILE: 800 // ranks, "serial": 100, "MPI_Allreduce()": 25 * ranks}
        size = 4000 // ranks
        events = [
            ("alloc Grid", 2, size, size, size, 2 * size**2),
            ("alloc Halo", 1, 64, 64, 64, 4096),
        ]
        events.append(("live Grid", 2, 2 * size, size, 1.5 * size, 5 * size**2))
        write_run(f"n{ranks}", timers, ranks=ranks, events=events)
    return ["n4", "n1", "n2"]
