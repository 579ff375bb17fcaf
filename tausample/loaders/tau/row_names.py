"""Takes the names of TAU's rows apart."""

import functools
import re
import urllib.parse
from collections.abc import Iterable
from typing import NamedTuple

from tausample.profile.tree import APPLICATION, CONTEXT, SAMPLE, TIMER, UNWIND, WAITS, Site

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
    kind: str  # of its last member: one of a site's kinds, CALL_SITE or SUMMARY
    timers: TimerPath
    frames: tuple[Site, ...]  # beneath the context; or a call site's line


def squeezed(name: str) -> str:
    return " ".join(name.split())


def _kind(member: str) -> tuple[str, str]:
    tag, _, rest = member.partition(" ")
    return (_KINDS[tag], rest) if tag in _KINDS else (TIMER, member)


class RowNames:
    """`rows` are all the names with their groups, as a timer's flat row tells what it is."""

    def __init__(self, rows: Iterable[tuple[str, str]], programs: set[str], is_ours: bool) -> None:
        self._programs, self._is_ours = programs, is_ours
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

    def _placed(self, name: str) -> tuple[str, str | None, int]:
        """The function, file and line."""
        function, _, position = f" {name}".rpartition(" [{")
        match = _POSITION.fullmatch(position) if _ else None
        function = function.strip() if match else name
        if self._is_ours:
            function = function.replace("<= >", "<=>")
        if not match:
            return function, None, 0
        return function, self._path(match[1]), max(int(match[2] or 0), 0)

    def _path(self, text: str) -> str:
        if not self._is_ours:
            return text
        return re.sub("%(20|7B|7D)", lambda match: urllib.parse.unquote(match[0]), text)

    def _code(self, kind: str, name: str) -> Site:
        """Where TAU knows no source file, it names the binary in its place."""
        function, path, line = self._placed(name)
        if path is None and (unresolved := _UNRESOLVED.fullmatch(name)):
            function, path = "", self._path(unresolved[1] or "UNKNOWN")
            address = int(unresolved[2], 16) & _LAST_ADDRESS if unresolved[2] else None
            site = Site(kind, "user", module=path, address=address)
        elif path and not line and (path in self._programs or _LIBRARY.search(path)):
            site = Site(kind, "user" if function else "module", function or None, module=path)
        elif path:
            site = Site(kind, "user" if function else "file", function or None, path, line)
        else:
            site = Site(kind, "note" if name.startswith("[") else "user", function or None)
        is_kernel = site.group == "user" and (site.module or "").startswith("[kernel")
        return site._replace(group="kernel") if is_kernel else site

    def _new_frame(self, kind: str, name: str) -> Site:
        return self._code(kind, name.rpartition(" [@] ")[2])  # the front tells what it called

    def _timer_site(self, name: str) -> Site:
        groups = self._groups.get(name, "")
        site = self._code(TIMER, name)
        site = site._replace(throttled=name in self._throttled, tau_groups=groups or None)
        function, words = site.function or "", groups.split("|")
        if call := _CALL.fullmatch(name):
            for group, is_meant in (
                ("mpi", "MPI" in words or name.startswith("MPI_")),
                ("shmem", "SHMEM" in words or name.startswith("shmem_")),
                ("library", "TAU_IO" in words or self._is_ours),
            ):
                if is_meant:
                    return site._replace(group=group, function=call[1])
        if function.startswith("[KERNEL] "):
            return site._replace(group="kernel", function=function.removeprefix("[KERNEL] "))
        if function.startswith("OpenMP_"):
            return site._replace(group="openmp")
        if not function and not name.startswith("UNRESOLVED"):
            return site._replace(group="manual", function=name or "[unnamed]", file=None)
        group = "function" if site.file or site.module else "manual"
        return site._replace(group="phase" if "TAU_PHASE" in words else group)

    def _new_timer(self, name: str) -> int:
        name = name.removesuffix(THROTTLED)
        site = APPLICATION if name == APPLICATION.function else self._timer_site(name)
        if site not in self._indices:
            self._indices[site] = len(self.timers)
            self.timers.append(site)
        return self._indices[site]

    def _call_site(self, name: str) -> RowName:
        timer, _, place = name.partition(" [@] ")
        function, file, line = self._placed(place)
        function = function.removeprefix("[").removesuffix("]") or "unknown caller"
        caller = Site(UNWIND, "user" if file else "note", function, file, line)
        return RowName(CALL_SITE, (self._timer(self._whole_names.get(timer, timer)),), (caller,))

    @functools.cached_property
    def _whole_names(self) -> dict[str, str]:
        """A call site names its timer without the position."""
        timers = [name for name in self._groups if _kind(name)[0] == TIMER]
        return {self._placed(n)[0]: n for n in timers} | {name: name for name in timers}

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
                frames.append(Site(each, "cause", text))
            elif each in (UNWIND, SAMPLE, *WAITS):
                frames.append(self._frame(each, text))
        return RowName(kind, tuple(timers), tuple(frames))

    def _context_of(self, event: str) -> tuple[str, TimerPath]:
        """An event's own name may have " : " in it too, so what follows must name timers."""
        parts = squeezed(event).split(" : ", 16)
        for at in range(1, len(parts)):
            members = [m.removesuffix(THROTTLED) for m in " : ".join(parts[at:]).split(" => ")]
            if all(m in self._groups or m == APPLICATION.function for m in members):
                return " : ".join(parts[:at]), tuple(map(self._timer, members))
        return squeezed(event), ()
