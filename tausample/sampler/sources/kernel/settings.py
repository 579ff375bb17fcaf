"""The flags that ask for hooks in the kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from tausample.sampler.settings.options import Needs
from tausample.sampler.settings.source_settings import Flag, SourceSettings

if TYPE_CHECKING:
    from tausample.sampler.settings.tau_settings import TauSettings

_SECTION = "The kernel"


@dataclass(frozen=True, kw_only=True)
class KernelSettings(SourceSettings):
    """What to measure in the kernel. Only BPF can do any of it."""

    name = "kernel"
    flags = (
        Flag("--kernel", "Time system calls, page faults and interrupts.", section=_SECTION),
        Flag(
            "--tracepoint",
            "Count a tracepoint, and keep a field's values. Repeats.",
            metavar="GROUP:NAME[:FIELD]",
            repeats=True,
            section=_SECTION,
        ),
        Flag(
            "--kprobe",
            "Time these kernel functions; implies --kernel. Repeats.",
            metavar="GLOB",
            repeats=True,
            section=_SECTION,
        ),
        Flag("--bcc", "Your own probe, in BCC's C.", metavar="FILE", section=_SECTION),
    )

    times_kernel: bool = False
    tracepoints: list[str] = field(default_factory=list)
    kprobes: list[str] = field(default_factory=list)
    bcc_file: str | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: "TauSettings") -> Self:
        return cls(
            times_kernel=given["kernel"],
            tracepoints=list(given["tracepoint"]),
            kprobes=list(given["kprobe"]),
            bcc_file=given["bcc"],
        )

    def needs(self) -> Needs:
        is_given = {
            "--kernel": self.times_kernel,
            "--tracepoint": bool(self.tracepoints),
            "--kprobe": bool(self.kprobes),
            "--bcc": self.bcc_file is not None,
        }
        return Needs(
            bpf_features=("kernel",) if self.times_kernel or self.kprobes else (),
            bpf_only_flags=tuple(flag for flag in is_given if is_given[flag]),
        )
