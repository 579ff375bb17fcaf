"""What `top` follows: a growing recording, or processes that it samples itself."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tausample.errors import TausampleError

# The collector is forked before the analysis is imported, so that it stays small.
if TYPE_CHECKING:
    from tausample.loaders.live.growing import GrowingRecording
    from tausample.loaders.live.naming import Meanwhile
    from tausample.loaders.live.window import Window
    from tausample.sampler.system.process_groups import Group

_SECONDS_BETWEEN_LOOKS = 0.05


class Feed(NamedTuple):
    """A recording, and a function that returns the last words once it has ended."""

    recording: "GrowingRecording"
    farewell: Callable[[], str | None]


@contextlib.contextmanager
def of_recording(source: Path, seconds: float) -> Iterator[Feed]:
    from tausample.loaders import tau
    from tausample.loaders.live.growing import GrowingRecording
    from tausample.loaders.live.naming import FromBinaries

    if tau.holds_profiles(source):
        raise TausampleError(
            f"{source} is a TAU profile, which has no time axis to follow.",
            f"`tausample report {source}` shows it.",
        )

    def farewell() -> str | None:
        why = recording.ending
        return why and f"the recording has ended ({why}); `tausample report {source}` has it all."

    with contextlib.closing(GrowingRecording(source, seconds, FromBinaries())) as recording:
        yield Feed(recording, farewell)


@contextlib.contextmanager
def of_processes(target: "int | Group", seconds: float, backend: str) -> Iterator[Feed]:
    from tausample.sampler.session.watching import watching

    def name_by_collector(windows: Sequence["Window"], meanwhile: "Meanwhile") -> None:
        while any(window.unnamed for window in windows):
            has_ended = watcher.has_ended()
            watcher.ask_for_names()
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            meanwhile()
            recording.read_on()
            if has_ended:
                return

    def farewell() -> str | None:
        if not watcher.has_ended():
            return None
        recording.read_on()
        why = recording.ending or "its collector was killed"
        return "the job has ended." if why.endswith(" ended") else f"sampling has ended ({why})."

    with watching(target, backend) as watcher:
        from tausample.loaders.live.growing import GrowingRecording

        recording = GrowingRecording(watcher.directory, seconds, name_by_collector)
        with contextlib.closing(recording):
            yield Feed(recording, farewell)
