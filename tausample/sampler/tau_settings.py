"""TAU's settings, from the environment and tau.conf, as options of ours."""

import dataclasses
import difflib
import math
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tausample.errors import TausampleError
from tausample.sampler.options import GAUGES, Options, Throttle, counter_or_none
from tausample.sampler.text_files import numbered_lines

# Module files set these for TAU's compiler wrappers. They say nothing about a run.
_FOR_BUILDING = re.compile(r"TAU_(MAKEFILE|OPTIONS|ROOT(_DIR)?|DIR|HOME|ARCH|VERSION|LIB|CONF)")
_PATHS = ("PROFILEDIR", "TAU_SELECT_FILE")
_ALWAYS_ON = ("TAU_COMM_MATRIX", "TAU_TRACK_MESSAGE", "TAU_TRACK_SIGNALS")
_RESOLUTIONS = ("line", "function", "function_line", "file")
_MOST_LINES = 1000
_LINE = re.compile(r"(?:export +)?(\w+) *= *(\"[^\"]*\"|'[^']*'|[^#]*?) *(?:#.*)?")


class Setting(NamedTuple):
    value: str
    place: str  # "tau.conf:3: ", or empty for the environment


def is_setting(name: str) -> bool:
    return name == "PROFILEDIR" or (name.startswith("TAU_") and not _FOR_BUILDING.fullmatch(name))


def _conf_file(environment: Mapping[str, str], programs: Sequence[str]) -> Path | None:
    """As in TAU, only the first is read. Behind a launcher the program is one of the arguments."""
    if named := environment.get("TAU_CONF"):
        return Path(named)
    paths = filter(None, map(shutil.which, programs))
    places = (Path(folder, "tau.conf") for folder in ("", *map(os.path.dirname, paths)))
    return next(filter(os.path.isfile, places), None)


def _read_conf(path: Path) -> Iterator[tuple[str, Setting]]:
    for number, line in numbered_lines(path, "settings file", _MOST_LINES):
        if not (match := _LINE.fullmatch(line)):
            raise TausampleError(
                f"{path}:{number}: `{line[:60]}` is no setting.", "Write KEY = value."
            )
        is_quoted = len(match[2]) > 1 and match[2][0] == match[2][-1] and match[2][0] in "\"'"
        name, value = match[1].upper(), match[2][1:-1] if is_quoted else match[2]
        if name in _PATHS:
            value = os.path.expandvars(os.path.expanduser(value))
        yield name, Setting(value, f"{path}:{number}: ")


class _Settings:
    """Remembers which were asked for; the rest are those that we lack."""

    def __init__(self, found: dict[str, Setting]) -> None:
        self._found = found
        self._known: set[str] = set()
        self.warnings: list[str] = []

    def text(self, name: str) -> str | None:
        self._known.add(name)
        return self._found[name].value.strip() if name in self._found else None

    def _quote(self, name: str) -> str:
        return f"{self._found[name].place}{name}={self._found[name].value}"

    def warn(self, name: str, text: str) -> None:
        self.warnings.append(f"{self._quote(name)} {text}")

    def refuse(self, name: str, wanted: str) -> TausampleError:
        return TausampleError(f"{self._quote(name)} cannot be used.", f"Give {wanted}.")

    def switch(self, name: str) -> bool | None:
        if (value := self.text(name)) is None:
            return None
        is_on = value.lower() in ("1", "yes", "true", "on")
        if not is_on and value.lower() not in ("0", "no", "false", "off", ""):
            self.warn(name, "is taken for off, as in TAU. Write 1 for on.")
        return is_on

    def number(self, name: str, least: float = 0) -> float | None:
        if not (value := self.text(name)):
            return None
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not least <= number <= 1e15:
            raise self.refuse(name, "a plain number" + f", {least:g} or more" * (least >= 0))
        return number

    def lacking(self) -> Iterator[str]:
        for name in sorted(self._found.keys() - self._known):
            near = difflib.get_close_matches(name, self._known, 1, 0.88)
            hint = f" Did you mean {near[0]}?" if near else ""
            yield f"{self._found[name].place}{name} is ignored: tausample lacks it.{hint}"


def _sampling(settings: _Settings, options: Options) -> Options:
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


def _throttle(settings: _Settings) -> Throttle:
    calls, limit = settings.number("TAU_THROTTLE_NUMCALLS"), settings.number("TAU_THROTTLE_PERCALL")
    return Throttle(
        settings.switch("TAU_THROTTLE") is not False,
        Throttle.calls if calls is None else int(calls),
        Throttle.microseconds if limit is None else limit,
    )


def _presentation(settings: _Settings) -> dict[str, int | str | bool]:
    """The recording holds everything; these say how much of it TAU profiles show."""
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
            settings.warn("TAU_EBS_RESOLUTION", "is taken for `function`: the line is given as 0.")
        chosen["resolution"] = resolution.removesuffix("_line")
    return chosen


def _metadata(settings: _Settings) -> dict[str, str]:
    text = (settings.text("TAU_METADATA") or "").removeprefix("<").removesuffix(">")
    # A colon that no key follows is part of the value, as in a time of day.
    pairs = [pair.partition("=") for pair in re.split(r":(?=[^:=]*=)", text) if pair]
    if not all(key.strip() and sign for key, sign, _ in pairs):
        raise settings.refuse("TAU_METADATA", "<key=value:key=value>")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _metrics(settings: _Settings) -> tuple[str, ...]:
    text = settings.text("TAU_METRICS") or ""
    names = re.split(r"(?<!\\)[,|]" if re.search("[,|]", text) else r"(?<!\\):", text)
    return tuple(re.sub(r"\\(.)", r"\1", name.strip()) for name in names)


def _memory(settings: _Settings, options: Options) -> Options:
    asks = [settings.switch(name) for name in ("TAU_TRACK_HEAP", "TAU_TRACK_MEMORY_LEAKS")]
    classes = settings.text("TAU_MEM_CLASSES") or "all"
    # A colon parts two names, but C++'s pair of them does not.
    names = frozenset(name.strip() for name in re.split(r",|(?<!:):(?!:)", classes))
    return dataclasses.replace(
        options,
        tracks_memory=any(asks),
        memory_classes=None if classes == "all" else names,
        classes_have_context=bool(settings.switch("TAU_MEM_CONTEXT")),
    )


def _profile_directory(settings: _Settings) -> Path | None:
    folder, wanted = settings.text("PROFILEDIR"), settings.switch("TAU_PROFILE")
    kind = (settings.text("TAU_PROFILE_FORMAT") or "profile").lower()
    if kind not in ("profile", "none"):
        settings.warn("TAU_PROFILE_FORMAT", "is ignored: PROFILEDIR gets profile.N.C.T files.")
    if wanted is False or kind == "none" or not (folder or wanted):
        return None
    return Path(folder or ".")


def read(
    programs: Sequence[str], environment: Mapping[str, str], overruled: Sequence[str]
) -> tuple[Options, Path | None]:
    """The options, and the select file. As in TAU, tau.conf beats the environment."""
    found = {name: Setting(value, "") for name, value in environment.items() if is_setting(name)}
    if conf := _conf_file(environment, programs):
        found |= {
            name: each for name, each in _read_conf(conf) if not _FOR_BUILDING.fullmatch(name)
        }
    found = {name: each for name, each in found.items() if name not in overruled}
    settings, options = _Settings(found), Options()
    if (settings.number("TAU_CALLSITE_DEPTH") or 1) > 1:
        settings.warn("TAU_CALLSITE_DEPTH", "is ignored: a call site is one caller's line.")
    for name in _ALWAYS_ON:
        settings.switch(name)
    select_file = settings.text("TAU_SELECT_FILE")
    if select_file and found["TAU_SELECT_FILE"].place and not os.path.exists(select_file):
        raise settings.refuse("TAU_SELECT_FILE", "a file that exists")
    sources = {"tausample Settings File": str(conf)} if conf else {}
    options = dataclasses.replace(
        _memory(settings, _sampling(settings, options)),
        metrics=_metrics(settings),
        gauges=tuple(gauge for gauge, name in GAUGES.items() if settings.switch(name)),
        tracks_io=bool(settings.switch("TAU_TRACK_IO_PARAMS")),
        traces=bool(settings.switch("TAU_TRACE")),
        throttle=_throttle(settings),
        by_call_site=bool(settings.switch("TAU_CALLSITE")),
        presentation=_presentation(settings),
        metadata={name: each.value for name, each in found.items()} | sources | _metadata(settings),
        profile_directory=_profile_directory(settings),
    )
    warnings = (*settings.warnings, *settings.lacking())
    return dataclasses.replace(options, warnings=warnings), Path(
        select_file
    ) if select_file else None
