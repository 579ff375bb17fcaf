"""The settings of one recording."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

DEFAULT_FREQUENCY = 293


@dataclass(frozen=True)
class Options:
    output: Path | None = None
    period: int | None = round(1e9 / DEFAULT_FREQUENCY)  # nanoseconds; None for no sampling
    probes: tuple[str, ...] = ()
    backend: str = "auto"
    rank_variable: str | None = None


class Messages(Protocol):
    """How the collector speaks to the user."""

    def say(self, text: str) -> None: ...

    def progress(self, step: str, seconds: float) -> None: ...

    def failure(self, error: BaseException) -> None: ...

    def receipt(self, recording: Path) -> None: ...
