"""Reads TAU's settings from the environment and tau.conf, and turns them into options."""

import dataclasses
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.catalog import tau_settings as notes
from tausample.catalog.notes import Note, NoteKind
from tausample.errors import TausampleError
from tausample.sampler.settings.options import Options, Throttle, counter_or_none
from tausample.sampler.settings.text_files import numbered_lines

# Module files set these for TAU's compiler wrappers. They say nothing about a run.
_FOR_BUILDING = re.compile(r"TAU_(MAKEFILE|OPTIONS|ROOT(_DIR)?|DIR|HOME|ARCH|VERSION|LIB|CONF)")
_PATHS = ("PROFILEDIR", "TAU_SELECT_FILE")
_ALWAYS_ON = ("TAU_COMM_MATRIX", "TAU_TRACK_MESSAGE", "TAU_TRACK_SIGNALS")
_RESOLUTIONS = ("line", "function", "function_line", "file")
_MOST_LINES = 1000
_LINE = re.compile(r"(?:export +)?(\w+) *= *(\"[^\"]*\"|'[^']*'|[^#]*?) *(?:#.*)?")


class Setting(NamedTuple):
    """The value of one of TAU's variables, and where it was set."""

    value: str
    origin: str  # "tau.conf:3: ", or empty for the environment


def is_setting(name: str) -> bool:
    """Returns whether a variable is one by which TAU configures a run."""
    return name == "PROFILEDIR" or (name.startswith("TAU_") and not _FOR_BUILDING.fullmatch(name))


def _conf_file(environment: Mapping[str, str], programs: Sequence[str]) -> Path | None:
    """Returns the tau.conf to read. As in TAU, that is only the first one found.

    It may lie beside any of `programs`: behind a launcher the program is one of the arguments.
    """
    if named := environment.get("TAU_CONF"):
        return Path(named)
    paths = filter(None, map(shutil.which, programs))
    candidates = (Path(folder, "tau.conf") for folder in ("", *map(os.path.dirname, paths)))
    return next(filter(os.path.isfile, candidates), None)


def _read_conf(path: Path) -> Iterator[tuple[str, Setting]]:
    for number, line in numbered_lines(path, "settings file", _MOST_LINES):
        if not (match := _LINE.fullmatch(line)):
            raise TausampleError(
                f"{path}:{number}: `{line[:60]}` is no setting.", "Write KEY = value."
            )
        is_quoted = len(match[2]) > 1 and match[2][0] == match[2][-1] and match[2][0] in "\"'"
        name, value = match[1].upper(), match[2][1:-1] if is_quoted else match[2]
        if name in _PATHS:
            # A path is the file's own bytes, whatever the locale's encoding is.
            value = os.path.expandvars(os.path.expanduser(os.fsdecode(value.encode())))
        yield name, Setting(value, f"{path}:{number}: ")


class TauSettings:
    """The settings that were found. Those that nobody asks for are the ones tausample lacks."""

    def __init__(self, found: dict[str, Setting], conf: Path | None) -> None:
        self.found, self.conf = found, conf
        self._asked_for: set[str] = set()
        self._notes: list[Note] = []

    def text(self, name: str) -> str | None:
        """Returns a setting's value; None if it is not set."""
        self._asked_for.add(name)
        return self.found[name].value.strip() if name in self.found else None

    def switch(self, name: str) -> bool | None:
        """Returns whether a setting is on; None if it is not set."""
        if (value := self.text(name)) is None:
            return None
        is_on = value.lower() in ("1", "yes", "true", "on")
        if not is_on and value.lower() not in ("0", "no", "false", "off", ""):
            self.warn(name, notes.TAKEN_FOR_OFF)
        return is_on

    def number(self, name: str, least: float = 0) -> float | None:
        """Returns a setting's number; None if it is not set. Raises TausampleError if it is bad."""
        if not (value := self.text(name)):
            return None
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not least <= number <= 1e15:
            bound = f", {least:g} or more" if least >= 0 else ""
            raise self.refuse(name, f"a plain number{bound}")
        return number

    def note(self, note: Note) -> None:
        """Adds a note to the recording."""
        self._notes.append(note)

    def warn(self, name: str, kind: NoteKind) -> None:
        """Adds a note that quotes a setting."""
        self.note(kind(origin=self.found[name].origin, name=name, value=self.found[name].value))

    def refuse(self, name: str, wanted: str) -> TausampleError:
        """Returns the error to raise for a setting whose value is not `wanted`."""
        value, origin = self.found[name]
        return TausampleError(f"{origin}{name}={value} cannot be used.", f"Give {wanted}.")

    def all_notes(self) -> Iterator[Note]:
        """Yields the notes so far, and then one for each setting that nobody has asked for."""
        yield from self._notes
        for name in sorted(self.found.keys() - self._asked_for):
            import difflib  # every rank imports this module, and seldom needs that

            similar = difflib.get_close_matches(name, self._asked_for, 1, 0.88)
            yield notes.UNKNOWN(
                origin=self.found[name].origin, name=name, similar=similar[0] if similar else None
            )


def _sampling(settings: TauSettings, options: Options) -> Options:
    period = max(settings.number("TAU_EBS_PERIOD", -1e15) or 0, 0)
    source = counter_or_none(settings.text("TAU_EBS_SOURCE"))
    in_time = max(round(period * 1e3), 1) if period and not source else options.sample_period
    return dataclasses.replace(
        options,
        is_sampling=settings.switch("TAU_SAMPLING") is not False,
        sample_period=in_time,
        sample_source=source,
        events_in_period=max(int(period), 1) if period and source else None,
    )


def _throttle(settings: TauSettings) -> Throttle:
    calls, limit = settings.number("TAU_THROTTLE_NUMCALLS"), settings.number("TAU_THROTTLE_PERCALL")
    return Throttle(
        is_on=settings.switch("TAU_THROTTLE") is not False,
        calls=Throttle.calls if calls is None else int(calls),
        microseconds=Throttle.microseconds if limit is None else limit,
    )


def _presentation(settings: TauSettings) -> dict[str, int | str | bool]:
    """Returns how much TAU profiles are to show. The recording itself holds everything."""
    chosen: dict[str, int | str | bool] = {}
    if depth := settings.number("TAU_CALLPATH_DEPTH"):
        chosen["timers"] = chosen["event_timers"] = max(int(depth), 1)
    if settings.switch("TAU_CALLPATH") is False or depth == 0:
        chosen["timers"] = 1
    if callers := settings.number("TAU_EBS_UNWIND_DEPTH"):
        chosen["callers"] = int(callers)
    if settings.switch("TAU_EBS_UNWIND") is False:
        chosen["callers"] = 0
    if settings.switch("TAU_EBS_KEEP_UNRESOLVED_ADDR") is False:
        chosen["addresses"] = False
    if resolution := (settings.text("TAU_EBS_RESOLUTION") or "").lower():
        if resolution not in _RESOLUTIONS:
            raise settings.refuse("TAU_EBS_RESOLUTION", "line, function, function_line or file")
        if resolution == "function_line":
            settings.warn("TAU_EBS_RESOLUTION", notes.NO_FUNCTION_LINE)
        chosen["resolution"] = resolution.removesuffix("_line")
    return chosen


def _metadata(settings: TauSettings) -> dict[str, str]:
    text = (settings.text("TAU_METADATA") or "").removeprefix("<").removesuffix(">")
    # A colon that no key follows is part of the value, as in a time of day.
    pairs = [pair.partition("=") for pair in re.split(r":(?=[^:=]*=)", text) if pair]
    if not all(key.strip() and sign for key, sign, _ in pairs):
        raise settings.refuse("TAU_METADATA", "<key=value:key=value>")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _metrics(settings: TauSettings) -> tuple[str, ...]:
    text = settings.text("TAU_METRICS") or ""
    names = re.split(r"(?<!\\)[,|]" if re.search("[,|]", text) else r"(?<!\\):", text)
    return tuple(re.sub(r"\\(.)", r"\1", name.strip()) for name in names)


def _profile_directory(settings: TauSettings) -> Path | None:
    folder, wanted = settings.text("PROFILEDIR"), settings.switch("TAU_PROFILE")
    kind = (settings.text("TAU_PROFILE_FORMAT") or "profile").lower()
    if kind not in ("profile", "none"):
        settings.warn("TAU_PROFILE_FORMAT", notes.PROFILE_FORMAT_IGNORED)
    if wanted is False or kind == "none" or not (folder or wanted):
        return None
    return Path(folder or ".")


def find(
    programs: Sequence[str], environment: Mapping[str, str], overruled: Sequence[str]
) -> TauSettings:
    """Returns all settings but those `overruled`. As in TAU, tau.conf beats the environment."""
    found = {name: Setting(value, "") for name, value in environment.items() if is_setting(name)}
    if conf := _conf_file(environment, programs):
        found |= {
            name: each for name, each in _read_conf(conf) if not _FOR_BUILDING.fullmatch(name)
        }
    return TauSettings({name: each for name, each in found.items() if name not in overruled}, conf)


def select_path(settings: TauSettings) -> Path | None:
    """Returns the path of the select file. One that tau.conf names is checked here, to cite it."""
    if not (path := settings.text("TAU_SELECT_FILE")):
        return None
    if settings.found["TAU_SELECT_FILE"].origin and not os.path.exists(path):
        raise settings.refuse("TAU_SELECT_FILE", "a file that exists")
    return Path(path)


def to_options(settings: TauSettings) -> Options:
    """Returns the options that the settings stand for, except for those that sources declare."""
    if (settings.number("TAU_CALLSITE_DEPTH") or 1) > 1:
        settings.warn("TAU_CALLSITE_DEPTH", notes.CALL_SITE_DEPTH_IGNORED)
    for name in _ALWAYS_ON:
        settings.switch(name)
    metadata = {name: each.value for name, each in settings.found.items()}
    if settings.conf:
        metadata["tausample Settings File"] = str(settings.conf)
    return dataclasses.replace(
        _sampling(settings, Options()),
        metrics=_metrics(settings),
        traces=bool(settings.switch("TAU_TRACE")),
        throttle=_throttle(settings),
        by_call_site=bool(settings.switch("TAU_CALLSITE")),
        presentation=_presentation(settings),
        metadata=metadata | _metadata(settings),
        profile_directory=_profile_directory(settings),
    )
