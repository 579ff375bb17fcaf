"""Parses the names of TAU's rows into timer paths and frames."""

import functools
import re
import urllib.parse
from collections.abc import Iterable
from typing import NamedTuple

from tausample.analysis.rules import mpi_names
from tausample.catalog import tau_marks
from tausample.catalog.groups import Group
from tausample.profile.tree import APPLICATION, CONTEXT, SAMPLE, TIMER, UNWIND, WAITS, Kind, Site

TimerPath = tuple[int, ...]  # outermost first, as indices in RowNames.timers
ROOT_TIMER = 0
CALL_SITE, SUMMARY = "callsite", "summary"
THROTTLED = " [THROTTLED]"

_KINDS = {f"[{k.upper()}]": k for k in (CONTEXT, UNWIND, SAMPLE, *WAITS, CALL_SITE, SUMMARY)}
# As in {12}, {12,0}, {3, 0} and {10,1}-{20,1}; or only the file.
_POSITION = re.compile(r"(.*?)\}(?: \{(-?\d{1,9})[-{}\d, ]{0,60}\})?\]")
_UNRESOLVED = re.compile(r"UNRESOLVED(?: (.*?))?(?: ADDR (0x[0-9a-fA-F]{1,16}))?")
_LIBRARY = re.compile(r"\.so(\.\d|$)|^\[")
_CALL = re.compile(r"(\w+)\(\)(?: C)?")
_LAST_ADDRESS = (1 << 63) - 1


class RowName(NamedTuple):
    """A parsed name of a row. Its members are the parts between the arrows."""

    kind: str  # of its last member: a Kind, CALL_SITE or SUMMARY
    timers: TimerPath
    frames: tuple[Site, ...]  # beneath the context; or a call site's line


def squeezed(name: str) -> str:
    """Returns the name with single spaces, since TAU's spacing around arrows varies."""
    return " ".join(name.split())


def _kind(member: str) -> tuple[str, str]:
    """Splits a member of a path into the kind that its [TAG] gives, and the rest."""
    tag, _, rest = member.partition(" ")
    return (_KINDS[tag], rest) if tag in _KINDS else (TIMER, member)


class RowNames:
    """Parses the names of all a profile's rows, and numbers its distinct timers.

    `rows` are all the names with their TAU groups, because a timer's flat row tells what kind of
    timer it is. `programs` are the paths of the executables, and `is_ours` says that tausample made
    the profile.
    """

    def __init__(self, rows: Iterable[tuple[str, str]], programs: set[str], is_ours: bool) -> None:
        self._programs, self.is_ours = programs, is_ours
        self._groups: dict[str, str] = {}
        self._throttled: set[str] = set()
        for name, groups in rows:
            last = squeezed(name.rpartition(" => ")[2])
            if last.endswith(THROTTLED):
                self._throttled.add(last := last.removesuffix(THROTTLED))
            words = (word.strip() for word in groups.split("|"))
            kept = "|".join(w for w in words if w not in ("", "TAU_CALLPATH", "TAU_DISABLE"))
            self._groups[last] = self._groups.get(last) or kept
        self.timers, self._indices = [APPLICATION], {APPLICATION: ROOT_TIMER}
        self.parse = functools.cache(self._parse)
        self.context_of = functools.cache(self._context_of)
        self._timer = functools.cache(self._new_timer)
        self._frame = functools.cache(self._new_frame)

    def _split_position(self, name: str) -> tuple[str, str | None, int]:
        """Returns the function, file and line in a name such as `f [{a.c} {3,0}]`."""
        function, _, position = f" {name}".rpartition(" [{")
        match = _POSITION.fullmatch(position) if _ else None
        function = function.strip() if match else name
        if self.is_ours:
            function = function.replace("<= >", "<=>")
        if not match:
            return function, None, 0
        return function, self._path(match[1]), max(int(match[2] or 0), 0)

    def _path(self, text: str) -> str:
        if not self.is_ours:
            return text
        return re.sub("%(20|7B|7D)", lambda match: urllib.parse.unquote(match[0]), text)

    def _code(self, kind: Kind, name: str) -> Site:
        """Returns the label for the name of a function or line.

        Where TAU knows no source file, the name has the binary's path instead.
        """
        function, path, line = self._split_position(name)
        if path is None and (unresolved := _UNRESOLVED.fullmatch(name)):
            function, path = "", self._path(unresolved[1] or "UNKNOWN")
            address = int(unresolved[2], 16) & _LAST_ADDRESS if unresolved[2] else None
            site = Site(kind, Group.USER, module=path, address=address)
        elif path and not line and (path in self._programs or _LIBRARY.search(path)):
            site = Site(
                kind, Group.USER if function else Group.MODULE, function or None, module=path
            )
        elif path:
            site = Site(kind, Group.USER if function else Group.FILE, function or None, path, line)
        else:
            site = Site(kind, Group.NOTE if name.startswith("[") else Group.USER, function or None)
        is_kernel = site.group == Group.USER and (site.module or "").startswith("[kernel")
        return site._replace(group=Group.KERNEL) if is_kernel else site

    def _new_frame(self, kind: Kind, name: str) -> Site:
        site = self._code(kind, name.rpartition(" [@] ")[2])  # the front tells what it called
        return self._in_its_language(site, row=f"[{kind.upper()}] {name}")

    def _in_its_language(self, site: Site, row: str) -> Site:
        """Returns the label as that of a Python frame, if our export has marked its row so."""
        groups = self._groups.get(row, "").split("|")
        if not (self.is_ours and tau_marks.PYTHON_GROUP in groups):
            return site
        return site._replace(group=Group.PYTHON, module=site.file or site.module)

    def _timer_site(self, name: str) -> Site:
        groups = self._groups.get(name, "")
        site = self._code(TIMER, name)
        site = site._replace(throttled=name in self._throttled, tau_groups=groups or None)
        function, words = site.function or "", groups.split("|")
        if call := _CALL.fullmatch(name):
            api = mpi_names.api_of_function(call[1])
            for group, is_meant in (
                (Group.MPI, "MPI" in words or api == Group.MPI),
                (Group.SHMEM, "SHMEM" in words or api == Group.SHMEM),
                (Group.LIBRARY, "TAU_IO" in words or self.is_ours),
            ):
                if is_meant:
                    return site._replace(group=group, function=call[1])
        if function.startswith("[KERNEL] "):
            return site._replace(group=Group.KERNEL, function=function.removeprefix("[KERNEL] "))
        if function.startswith("OpenMP_"):
            return site._replace(group=Group.OPENMP)
        if not function and not name.startswith("UNRESOLVED"):
            return site._replace(group=Group.MANUAL, function=name or "[unnamed]", file=None)
        group = Group.FUNCTION if site.file or site.module else Group.MANUAL
        return site._replace(group=Group.PHASE if "TAU_PHASE" in words else group)

    def _new_timer(self, name: str) -> int:
        name = name.removesuffix(THROTTLED)
        site = APPLICATION if name == APPLICATION.function else self._timer_site(name)
        if site not in self._indices:
            self._indices[site] = len(self.timers)
            self.timers.append(site)
        return self._indices[site]

    def _call_site(self, name: str) -> RowName:
        timer, _, position = name.partition(" [@] ")
        function, file, line = self._split_position(position)
        function = function.removeprefix("[").removesuffix("]") or "unknown caller"
        caller = Site(UNWIND, Group.USER if file else Group.NOTE, function, file, line)
        caller = self._in_its_language(caller, row=f"[CALLSITE] {name}")
        return RowName(CALL_SITE, (self._timer(self._whole_names.get(timer, timer)),), (caller,))

    @functools.cached_property
    def _whole_names(self) -> dict[str, str]:
        """Maps a timer's name without its position, as call sites give it, to the whole."""
        timers = [name for name in self._groups if _kind(name)[0] == TIMER]
        return {self._split_position(n)[0]: n for n in timers} | {name: name for name in timers}

    def _parse(self, name: str) -> RowName:
        members = [_kind(each) for each in f" {squeezed(name)}".split(" => ")]
        members[0] = _kind(members[0][1].strip())
        kind, last = members[-1]
        if any(each == CALL_SITE for each, _ in members):  # a path only repeats its flat row
            return self._call_site(last) if len(members) == 1 else RowName(SUMMARY, (), ())
        timers = [self._timer(text) for each, text in members if each == TIMER]
        timers = timers or [self._timer(text) for each, text in members if each == CONTEXT]
        frames: list[Site] = []
        for each, text in members:
            if each in WAITS and not frames:
                frames.append(Site(Kind(each), Group.CAUSE, text))
            elif each in (UNWIND, SAMPLE, *WAITS):
                frames.append(self._frame(Kind(each), text))
        return RowName(kind, tuple(timers), tuple(frames))

    def _context_of(self, event: str) -> tuple[str, TimerPath]:
        """Splits a context event's name into the event's own name and its timer path.

        The event's own name may contain " : " too, so what follows the split must name known
        timers.
        """
        parts = squeezed(event).split(" : ", 16)
        for at in range(1, len(parts)):
            members = [m.removesuffix(THROTTLED) for m in " : ".join(parts[at:]).split(" => ")]
            if all(m in self._groups or m == APPLICATION.function for m in members):
                return " : ".join(parts[:at]), tuple(map(self._timer, members))
        return squeezed(event), ()
