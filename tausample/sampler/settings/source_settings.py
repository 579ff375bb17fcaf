"""How a source declares its flags, its TAU settings, and what it needs from others.

Every rank imports these declarations as it starts, so they must not import numpy.
"""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from tausample.sampler.settings.options import Needs, Options

if TYPE_CHECKING:
    from tausample.sampler.settings.tau_settings import TauSettings


class Flag(NamedTuple):
    """An option of `run` and `record`. It is a switch, unless it has a `metavar` or `choices`."""

    name: str  # with its two dashes
    help: str
    metavar: str | None = None  # what --help calls its value, which is any text
    choices: tuple[str, ...] = ()  # the values that it may have
    repeats: bool = False  # it may be given several times, and its values come as a tuple
    section: str = "Other measurements"  # its heading in --help


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceSettings:
    """The settings of one source. Subclass it as a dataclass, and list it in sources/registry.py.

    The fields travel to other nodes as JSON, so use only bool, int, float, str, None and lists.
    Each needs a default, which holds when the user has asked for nothing.
    """

    name: ClassVar[str]  # its key in `Options.sources`
    flags: ClassVar[tuple[Flag, ...]] = ()

    @classmethod
    def read(cls, given: Mapping[str, Any], tau: "TauSettings") -> Self:
        """Returns the settings that the command line and TAU's variables ask for.

        `given` has the values of all the command's options, under click's names for them. Ask
        `tau` for each of your variables in any case: those that nobody asks for get a warning.
        """
        return cls()

    def needs(self) -> Needs:
        """Returns what the backend and the runtime must provide for these settings."""
        return Needs()

    @classmethod
    def of(cls, options: Options) -> Self:
        """Returns this source's settings among a recording's options."""
        return cls(**options.sources.get(cls.name, {}))

    def added_to(self, options: Options) -> Options:
        """Returns a copy of `options` that has these settings and their needs."""
        return dataclasses.replace(
            options,
            sources=options.sources | {self.name: dataclasses.asdict(self)},
            needs=options.needs + self.needs(),
        )
