"""The flag and the TAU settings of `--memory` and of allocation classes.

Every rank imports this module as it starts, so it imports what only `--memory` needs on demand.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tausample.errors import TausampleError
from tausample.sampler.settings.options import Needs
from tausample.sampler.settings.source_settings import Flag, SourceSettings

if TYPE_CHECKING:
    from tausample.sampler.settings.tau_settings import TauSettings


def _classes(tau: "TauSettings") -> list[str] | None:
    if (text := tau.text("TAU_MEM_CLASSES") or "all") == "all":
        return None
    # A single colon separates two names, but C++'s double colon does not.
    return sorted({name.strip() for name in re.split(r",|(?<!:):(?!:)", text)})


def _is_on(given: Mapping[str, Any], tau: "TauSettings") -> bool:
    """Tracking needs the preloaded runtime. Without it the flag is refused, a setting ignored."""
    switches = [tau.switch(name) for name in ("TAU_TRACK_HEAP", "TAU_TRACK_MEMORY_LEAKS")]
    if given.get("preload"):
        return any(switches) or given["memory"]
    is_attaching = "preload" not in given  # `record` has no such flag
    if given["memory"]:
        obstacle, hint = "which --no-preload forbids", "Leave out --no-preload."
        if is_attaching:
            obstacle = "which a running process cannot get"
            hint = "Start it with `tausample run --memory`."
        raise TausampleError(
            f"--memory needs a preloaded library, {obstacle}.",
            f"{hint} --gauges gives resident memory.",
        )
    if any(switches):
        from tausample.catalog import heap as notes

        tau.note(notes.ATTACHED() if is_attaching else notes.NOT_PRELOADED())
    return False


@dataclass(frozen=True, kw_only=True)
class HeapSettings(SourceSettings):
    """Whether to track the heap, and which allocation classes to record in any case."""

    name = "heap"
    flags = (Flag("--memory", "Record allocations, the peak and leaks (`run` only)."),)

    is_on: bool = False
    classes: list[str] | None = None  # None for all
    classes_have_context: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: "TauSettings") -> Self:
        return cls(
            is_on=_is_on(given, tau),
            classes=_classes(tau),
            classes_have_context=bool(tau.switch("TAU_MEM_CONTEXT")),
        )

    def needs(self) -> Needs:
        """BPF, where there is any, reports the bytes in use at the edges of uprobe timers."""
        if not self.is_on:
            return Needs()
        from tausample.runtime.heap import LETTER

        return Needs(bpf_features=("heap",), runtime_features=LETTER)
