"""The base class of the BPF backend's optional features. feature_list.py lists them."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tausample.backend.interface import FeatureDeltas
from tausample.bpf import libbpf


class Feature:
    """A part of the BPF programs that is loaded only if `Request.features` has its name.

    The class attributes say how to adjust the BPF object before it is loaded. An instance is made
    afterwards, and lives as long as the backend. A subclass overrides only what it needs.
    """

    name: ClassVar[str]
    # The programs to load. By default they are attached in this order, where their sections say.
    programs: ClassVar[Sequence[str]] = ()
    # The entries of its maps. While the feature is off they keep the small sizes that the C gives.
    map_sizes: ClassVar[Mapping[str, int]] = {}
    # The contents of its read-only sections, by section name. While it is off they are zero.
    constants: ClassVar[Mapping[str, bytes]] = {}
    # Whether its programs make timers, so that the rows for timers must have their full size.
    makes_timers: ClassVar[bool] = False

    def __init__(self, loaded: libbpf.Object, cpus: Sequence[int]) -> None:
        """`cpus` are those on which the traced tasks may run."""
        self._loaded, self._cpus = loaded, cpus

    def attach(self) -> None:
        """Attaches the programs."""
        for program in self.programs:
            self._loaded.attach(program)

    def read(self) -> FeatureDeltas:
        """Returns what the feature's own maps have gained since the last call.

        A feature that only makes timers or markers has nothing to give here. The daemon passes
        the result to its client unchanged, so it must hold no kernel address.
        """
        return FeatureDeltas({}, {})

    def losses(self) -> dict[str, int]:
        """Returns the feature's losses so far, by kind."""
        return {}

    def close(self) -> None:
        """Releases what the feature holds. The BPF object closes the links that it made itself."""
