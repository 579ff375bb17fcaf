"""The flags of Python frames."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tausample.sampler.settings.source_settings import Flag, SourceSettings


@dataclass(frozen=True, kw_only=True)
class PythonSettings(SourceSettings):
    """Whether to read Python frames, and whether the interpreter's own stay among them."""

    name = "python"
    flags = (
        Flag("--no-python", "Leave out Python's functions and lines."),
        Flag("--interpreter-frames", "Keep the interpreter's C frames among Python's."),
    )

    is_on: bool = True
    keeps_interpreter_frames: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: object) -> Self:
        return cls(
            is_on=not given["no_python"], keeps_interpreter_frames=given["interpreter_frames"]
        )
