"""Names a growing recording's new frames, which its collector does only every few minutes."""

import time
from collections.abc import Callable, Sequence

from tausample.loaders.live.window import Window
from tausample.loaders.recording import symbolization
from tausample.loaders.recording.symbolization import Answers, Wanted

# Called several times a second while names are awaited. It may raise, to give up.
Meanwhile = Callable[[], None]
# Gives names to the windows' unnamed frames, in their whole files.
Namer = Callable[[Sequence[Window], Meanwhile], None]

# A round reads the binaries again, while rarely hit instructions keep turning up for hours. So it
# takes this share of the time without names to start one, or that for one that is not due yet.
_WORTH_A_ROUND, _URGENT = 0.002, 0.05
_REST_AFTER_A_ROUND = 50  # times its length


class FromBinaries:
    """A Namer that reads the binaries itself. All the files share its answers."""

    def __init__(self) -> None:
        self._answers = Answers()

    def _take_known(self, window: Window) -> None:
        names, problems = self._answers.for_file(window.whole, window.unnamed)
        window.whole.names |= names
        window.whole.problems |= {module: each for module, each in problems.items() if each}

    def __call__(self, windows: Sequence[Window], meanwhile: Meanwhile) -> None:
        wanted = Wanted()
        for window in windows:
            self._take_known(window)
            wanted.add(Wanted.of(window.whole, window.unnamed))
        found = symbolization.resolve(wanted, show_progress=lambda *_: meanwhile())
        self._answers.problems |= found.problems
        for identity, scopes in found.scopes.items():
            self._answers.scopes.setdefault(identity, {}).update(scopes)
        for window in windows:
            self._take_known(window)
            # Only the collector can name the rest, and its names will replace these.
            window.whole.names |= {frame: [] for frame in window.unnamed}


class Rounds:
    """Calls a Namer as often as is worth its cost."""

    def __init__(self, namer: Namer) -> None:
        self._namer, self._due = namer, 0.0

    def name_if_worthwhile(self, windows: Sequence[Window], meanwhile: Meanwhile) -> None:
        times = [window.unnamed_and_whole_time() for window in windows]
        share = sum(unnamed for unnamed, _ in times) / max(sum(whole for _, whole in times), 1)
        began = time.monotonic()
        is_first = not self._due and any(window.unnamed for window in windows)
        if is_first or share > (_WORTH_A_ROUND if began >= self._due else _URGENT):
            self._namer(windows, meanwhile)
            self._due = began + (1 + _REST_AFTER_A_ROUND) * (time.monotonic() - began)
