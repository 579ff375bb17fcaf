"""Event types: a kind, a unit and attributes, from which TAU's name for the event is built.

Names are parsed only where nothing else is stored: in TAU's own files and in format version 1.
"""

import functools
import re
import string
from dataclasses import dataclass, field

from tausample.catalog import load_topics

Attribute = str | int
# The kind of an event that the program or the user has named. Its attribute `name` is all it has.
NAMED = "named"
# Of the events that are known only by name, those that are levels: by their unit, or as TAU and
# `--gauges` name them. A marker repeats the extreme values of another event.
_LEVEL_NAME = re.compile(
    r".*\(([KMG]i?B|\w+/s|%|W|Watts|[kMG]?Hz)\)|System load.*|Threads"
    r"|(Non-v|V)oluntary Context Switches|\[GROUP=M(AX|IN)_MARKER].*"
)
_NUMBER = "0|[1-9][0-9]{0,8}"


@dataclass(frozen=True)
class EventType:
    """What an event's values measure. Make it by calling an EventKind, or with `named()`."""

    kind: str
    unit: str  # empty if it is not known
    attributes: dict[str, Attribute] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.kind, self.unit, frozenset(self.attributes.items())))

    def is_a(self, *kinds: "EventKind") -> bool:
        return any(self.kind == each.kind for each in kinds)

    def with_attributes(self, **attributes: Attribute) -> "EventType":
        return EventType(self.kind, self.unit, self.attributes | attributes)

    @property
    def adds_up(self) -> bool:
        """Whether the sum of its values means anything, as that of levels or rates does not."""
        if self.kind == NAMED:
            return not _LEVEL_NAME.fullmatch(self.name)
        load_topics()
        if self.kind in _KINDS:
            return _KINDS[self.kind].adds_up
        return self.unit == "J"  # of the gauges, only energy accrues

    @functools.cached_property
    def name(self) -> str:
        """TAU's name for it. A type that has no form shows its `name`, or else all that it has."""
        if self.kind != NAMED and self.kind not in _KINDS:
            load_topics()
        for form in _KINDS[self.kind].forms if self.kind in _KINDS else ():
            if form.fits(self.attributes):
                return form.template.format_map(self.attributes)
        if "name" in self.attributes:
            return str(self.attributes["name"])
        return self.kind + "".join(f" <{key}={value}>" for key, value in self.attributes.items())


class Form:
    """One of TAU's names for a kind, for the events that have the `fixed` attributes.

    The template's fields are the other attributes: `{file}` is text, and `{peer:d}` a number.
    """

    def __init__(self, template: str, **fixed: Attribute) -> None:
        self.template, self.fixed = template, fixed
        self._parts = list(string.Formatter().parse(template))
        self.prefix = self._parts[0][0]  # the text before the first field
        self.fields: dict[str, type[Attribute]] = {
            name: int if spec == "d" else str for _, name, spec, _ in self._parts if name
        }

    def fits(self, attributes: dict[str, Attribute]) -> bool:
        return (
            len(attributes) == len(self.fixed) + len(self.fields)
            and self.fixed.items() <= attributes.items()
            and all(type(attributes.get(name)) is kind for name, kind in self.fields.items())
        )

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = ""
        for literal, name, spec, _ in self._parts:
            pattern += re.escape(literal)
            if name:
                pattern += f"(?P<{name}>{_NUMBER if spec == 'd' else '.*'})"
        return re.compile(pattern, re.DOTALL)

    def attributes_in(self, name: str) -> dict[str, Attribute] | None:
        """The attributes of the event that has this name; None if the name has another form."""
        if not (match := self._pattern.fullmatch(name)):
            return None
        return self.fixed | {key: kind(match[key]) for key, kind in self.fields.items()}


class EventKind:
    """Declares a kind, with its unit and TAU's names. Call it with attributes to make a type."""

    def __init__(self, kind: str, unit: str, *forms: str | Form, adds_up: bool = True) -> None:
        assert kind not in _KINDS, f"{kind} is declared twice"
        self.kind, self.unit, self.adds_up = kind, unit, adds_up
        self.forms = [Form(each) if isinstance(each, str) else each for each in forms]
        _KINDS[kind] = self

    def __call__(self, **attributes: Attribute) -> EventType:
        return EventType(self.kind, self.unit, attributes)


_KINDS: dict[str, EventKind] = {}


def named(name: str, *, kind: str = NAMED, unit: str = "") -> EventType:
    """The type of an event that is known only by its name, such as the program's own or a gauge."""
    return EventType(kind, unit, {"name": name})


@functools.lru_cache(1 << 14)
def parse(name: str) -> EventType:
    """The type whose name is `name`. One that fits no form is NAMED."""
    load_topics()
    for kind in _KINDS.values():
        for form in kind.forms:
            if not name.startswith(form.prefix):  # which saves compiling most patterns
                continue
            if (attributes := form.attributes_in(name)) is not None:
                return kind(**attributes)
    return named(name)
