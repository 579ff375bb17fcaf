"""Refreshes `top`'s frame until the job ends, or the user has seen enough."""

import time
from dataclasses import replace

from tausample.cli.output.console import Console
from tausample.cli.top import screens
from tausample.cli.top.feeds import Feed
from tausample.profile import selection
from tausample.text.printable import listed
from tausample.views.top import Frame, Layout

# A refresh waits this many times as long as the last one computed, so that a large job's view
# takes no more than a twentieth of a CPU.
_REST = 19
_SECONDS_FOR_A_FIRST_FRAME = 1.0
_SECONDS_BETWEEN_FIRST_LOOKS = 0.25


class _Loop:
    """Loads and shows one frame after another."""

    def __init__(self, feed: Feed, interval: float) -> None:
        self._feed, self._interval = feed, interval
        self.frame: Frame | None = None
        self._count = 0

    def _refresh(self, screen: screens.Plain | screens.FullScreen) -> None:
        if data := self._feed.recording.load(lambda: screen.wait(0)):
            self.frame = Frame(selection.apply(data, selection.Selection()))
            self._count += 1

    def run(self, screen: screens.Plain | screens.FullScreen, frames: int | None) -> str | None:
        """Returns the last words if the job has ended, or None after that many frames."""
        recording, least = self._feed.recording, min(self._interval, _SECONDS_FOR_A_FIRST_FRAME)
        screen.show(None, ())
        while True:
            began, cpu_before, is_first = time.monotonic(), time.process_time(), not self.frame
            recording.read_on()
            farewell = self._feed.farewell()
            if recording.has_news and (farewell or recording.seconds >= least):
                self._refresh(screen)
            hosts = () if farewell else recording.silent_hosts
            screen.show(self.frame, [f"No new data from {listed(hosts, 3)}."] if hosts else ())
            if farewell or self._count == frames:
                return farewell
            # The first refresh has the whole file to read, and the modules to import.
            rest = 0 if is_first else _REST * (time.process_time() - cpu_before)
            pause = self._interval if self.frame else _SECONDS_BETWEEN_FIRST_LOOKS
            screen.wait(max(began + pause - time.monotonic(), rest))


def run(
    feed: Feed, layout: Layout, *, interval: float, frames: int | None, limit: int | None
) -> None:
    """Shows the feed. `limit` is on the rows of plain frames, which have no screen to fit."""
    loop = _Loop(feed, interval)
    try:
        with screens.opened(layout, limit) as screen:
            farewell = loop.run(screen, frames)
    except screens.Quit:
        return
    if isinstance(screen, screens.FullScreen):  # the terminal has taken that frame back
        screens.Plain(replace(layout, limit=limit)).show(loop.frame, ())
    if farewell:
        Console().say(farewell)
