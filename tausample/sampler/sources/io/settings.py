"""The flag and the TAU setting of `--io`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tausample.runtime.io import LETTER
from tausample.sampler.settings.options import Needs
from tausample.sampler.settings.source_settings import Flag, SourceSettings

if TYPE_CHECKING:
    from tausample.sampler.settings.tau_settings import TauSettings

BPF_FEATURE = "io"


@dataclass(frozen=True, kw_only=True)
class IoSettings(SourceSettings):
    """Whether to record I/O."""

    name = "io"
    flags = (Flag("--io", "Record bytes read and written, by file."),)

    is_on: bool = False

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: "TauSettings") -> Self:
        return cls(is_on=tau.switch("TAU_TRACK_IO_PARAMS") or given["io"])

    def needs(self) -> Needs:
        """BPF counts system calls. Without it, the runtime counts calls of the C library."""
        if not self.is_on:
            return Needs()
        return Needs(bpf_features=(BPF_FEATURE,), runtime_features_without_bpf=LETTER)
