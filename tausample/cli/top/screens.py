"""Where `top` shows its frames: on the whole terminal, or one after another in a pipe."""

import contextlib
import os
import select
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tausample.cli.output.console import Console, terminal_width
from tausample.exporters.text.fitting import fitted
from tausample.text.printable import printable
from tausample.views.top import FUNCTIONS, LINES, RANKS, Frame, Layout

if TYPE_CHECKING:
    import curses

_TABLES_BY_KEY = {"f": (FUNCTIONS,), "l": (LINES,), "r": (RANKS,), "b": (FUNCTIONS, RANKS)}
_CTRL_L = "\f"  # draws all anew, after the job has written over it
_KEYS = "q quit   f functions   l lines   r ranks   b both   arrows scroll"
# ncurses tells of a resize only when it is asked for a key.
_SECONDS_BETWEEN_LOOKS = 0.2
_LONGEST_POLL = 86_400


class Quit(Exception):
    """The user has closed the view, or nobody reads it any longer."""


def _poll(fd: int | None, events: int, seconds: float) -> None:
    """Waits for `events` on a descriptor, and raises Quit if its other end has gone."""
    poller = select.poll()
    if fd is not None:
        poller.register(fd, events)
    gone = select.POLLHUP | select.POLLERR | select.POLLNVAL
    if any(found & gone for _, found in poller.poll(min(max(seconds, 0), _LONGEST_POLL) * 1000)):
        raise Quit


class Plain:
    """Prints each frame after the last, with no control characters."""

    def __init__(self, layout: Layout) -> None:
        self._layout = replace(layout, width=terminal_width())
        self._frame: Frame | None = None
        self._remarks: Sequence[str] = ()

    def show(self, frame: Frame | None, remarks: Sequence[str]) -> None:
        """Shows a frame, which is None until there are any data. It may be the last one again."""
        if frame and frame is not self._frame:
            print(*frame.lines(self._layout, remarks), "", sep="\n", flush=True)
        elif remarks != self._remarks:
            for remark in remarks:
                Console().say(remark)
        self._frame, self._remarks = frame, remarks

    def wait(self, seconds: float) -> None:
        """Waits, and serves the user meanwhile. Raises Quit if there is none any more."""
        _poll(sys.stdout.fileno(), 0, seconds)


class FullScreen:
    """Draws the frames in place, and follows the keys and the terminal's size."""

    def __init__(self, window: "curses.window", layout: Layout) -> None:
        self._window, self._layout = window, layout
        self._frame: Frame | None = None
        self._remarks: Sequence[str] = ()

    def show(self, frame: Frame | None, remarks: Sequence[str]) -> None:
        self._frame, self._remarks = frame, remarks
        self._draw()

    def _draw(self) -> None:
        import curses

        height, width = self._window.getmaxyx()
        lines = [printable(each) for each in ("Waiting for the first samples.", *self._remarks)]
        if self._frame:
            layout = replace(self._layout, width=width, height=max(height - 1, 1))
            lines = self._frame.lines(layout, self._remarks)
        self._window.erase()
        footer = [(height - 1, _KEYS, curses.A_REVERSE)] if height > 1 else []
        rows = [
            (at, line, curses.A_NORMAL if at else curses.A_BOLD) for at, line in enumerate(lines)
        ]
        for row, text, style in rows + footer:
            encoding = self._window.encoding
            text_here = text.encode(encoding, "backslashreplace").decode(encoding)
            with contextlib.suppress(curses.error):  # which the last cell of the screen raises
                self._window.addstr(row, 0, fitted(text_here, width), style)
        self._window.refresh()

    def _obey(self, key: int) -> None:
        import curses

        page = max(self._window.getmaxyx()[0] // 2, 1)
        steps = {curses.KEY_DOWN: 1, curses.KEY_UP: -1, curses.KEY_NPAGE: page}
        steps |= {curses.KEY_PPAGE: -page}
        letter = chr(key).lower() if key < curses.KEY_MIN else ""
        if letter == "q":
            raise Quit
        if letter == _CTRL_L:
            self._window.clearok(True)
        elif letter in _TABLES_BY_KEY:
            self._layout = replace(self._layout, tables=_TABLES_BY_KEY[letter], skipped=0)
        elif key in steps and self._frame:
            most = self._frame.row_count(self._layout.tables[-1]) - 1
            skipped = max(min(self._layout.skipped + steps[key], most), 0)
            self._layout = replace(self._layout, skipped=skipped)
        self._draw()

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while True:
            left = min(end - time.monotonic(), _SECONDS_BETWEEN_LOOKS)
            _poll(0, select.POLLIN, left)
            while (key := self._window.getch()) != -1:
                self._obey(key)
            if time.monotonic() >= end:
                return


def _can_draw() -> bool:
    """Whether standard input and output are a terminal in whose foreground curses can draw."""
    try:
        import curses
    except ImportError:  # a Python that was built without ncurses
        return False
    try:
        if not (os.isatty(0) and os.isatty(1)) or os.tcgetpgrp(1) != os.getpgrp():
            return False
        curses.setupterm()
    except (OSError, curses.error):
        return False
    return bool(curses.tigetstr("cup"))


@contextlib.contextmanager
def opened(layout: Layout, limit_if_plain: int | None) -> Iterator[Plain | FullScreen]:
    """Gives the best screen that standard output allows, and restores the terminal afterwards."""
    for name in ("LINES", "COLUMNS") if os.isatty(0) else ():
        os.environ.pop(name, None)  # ncurses would keep to them through every resize
    if not _can_draw():
        yield Plain(replace(layout, limit=limit_if_plain))
        return
    import curses

    try:
        window = curses.initscr()
        curses.noecho()
        curses.cbreak()
        window.keypad(True)
        window.nodelay(True)
        with contextlib.suppress(curses.error):  # not every terminal can hide its cursor
            curses.curs_set(0)
        yield FullScreen(window, layout)
    finally:
        with contextlib.suppress(curses.error):  # the terminal may have gone
            curses.endwin()
