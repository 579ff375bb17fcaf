"""Turns one collector file's frames, stacks and contexts into nodes of the shared tree."""

import functools
from collections.abc import Sequence
from typing import Any

from tausample.loaders import openmp_code
from tausample.loaders.walks import frames_of
from tausample.printable import encodable
from tausample.profile.tree import (
    BLOCKED,
    PREEMPTED,
    ROOT,
    SAMPLE,
    TIMER,
    UNWIND,
    WAITS,
    Site,
    Tree,
)
from tausample.recording import names, schema
from tausample.recording.reader import CollectorFile
from tausample.scopes import Scope

_DAMAGED = "[lost to damage]"
_REMEMBERED_FRAMES = 1 << 15
_GROUPS = {"function": "user", "inlined": "inlined"}
_CAUSES = {
    **{cause.value: cause.name.lower().replace("_", " ") for cause in schema.Cause},
    schema.Cause.PREEMPTED: "waiting for a CPU",
    schema.Cause.UNKNOWN: "cause unknown",
    schema.Cause.IO: "I/O",
}


def frame_sites(
    file: CollectorFile, frame: int, with_loops: bool = False, kind: str = UNWIND
) -> Sequence[Site]:
    """The levels of one frame, outermost first. Only the last can be of the kind SAMPLE."""
    module_id, _, guessed = file.frames.get(frame, (0, 0, 0))
    module = file.modules.get(module_id)
    of_module = (module.kind, module.path) if module else ("note", _DAMAGED)
    return _of_kind(kind, *of_module, guessed, with_loops, *file.names.get(frame, ()))


@functools.lru_cache(_REMEMBERED_FRAMES)
def _of_kind(kind: str, *frame: Any) -> Sequence[Site]:
    """The nodes of a job have most of their frames in common."""
    sites = _sites(*frame)
    changed = 0 if kind in WAITS else len(sites) - (kind == SAMPLE)
    return (*sites[:changed], *(site._replace(kind=kind) for site in sites[changed:]))


def _sites(
    module_kind: str, path: str, guessed: int, with_loops: bool, *scopes: Scope
) -> list[Site]:
    if module_kind in ("overhead", "note"):
        return [Site(UNWIND, "note", path)]
    sites: list[Site] = []
    path = encodable(path)
    for kind, function, source, line, start in scopes or [names.NAMELESS]:
        if kind == "inlined" and sites and (source or "").endswith("/TAU.h"):
            continue  # our header's wrapper around a call into the runtime
        if kind != "loop":
            group = "kernel" if module_kind == "kernel" else _GROUPS[kind]
            is_guessed = bool(guessed) and not sites
            sites.append(Site(UNWIND, group, function, source, line, path, start, is_guessed))
        elif with_loops:
            # A loop stands between its function as a whole and the line within it.
            within = sites.pop()
            if not sites or sites[-1].group != "loop" or sites[-1].function != within.function:
                sites.append(within._replace(line=0))
            sites += [
                Site(UNWIND, "loop", within.function, source, line, path, start),
                within,
            ]
    return sites


def stack_sites(file: CollectorFile, stack: int) -> tuple[Site, ...]:
    """Outermost first."""
    return tuple(site for frame in frames_of(file, stack) for site in frame_sites(file, frame))


class Nodes:
    def __init__(
        self, file: CollectorFile, tree: Tree, with_loops: bool, throttled: set[str]
    ) -> None:
        self._throttled = throttled
        self._file, self.tree, self._with_loops = file, tree, with_loops
        self._timers = {schema.ROOT_CONTEXT: ROOT}
        self._showing_loops: set[int] = set()
        self._callers: dict[int, dict[int, int]] = {}  # by the node above a stack, and the stack
        self.stack = functools.cache(functools.partial(stack_sites, file))
        self._top = functools.cache(self._place_top)

    def timer(self, context: int) -> int:
        path: dict[int, int] = {}
        while (
            context not in self._timers and context in self._file.contexts and context not in path
        ):
            parent, path[context] = self._file.contexts[context]
            context = parent
        if context not in self._timers:
            name = "[timer overflow]" if context == schema.OVERFLOW_CONTEXT else "[context unknown]"
            self._timers[context] = self.tree.child(ROOT, Site(TIMER, "note", name))
        node = self._timers[context]
        for each, timer in reversed(path.items()):
            site, record = self._timer_site(timer), self._file.timers.get(timer)
            if site.group == "openmp":
                site = self._construct_site(site, each, node)
            shows_loops = node in self._showing_loops or (record and record.shows_loops)
            node = self._timers[each] = self.tree.child(node, site)
            if shows_loops:
                self._showing_loops.add(node)
        return node

    def _timer_site(self, timer_id: int) -> Site:
        timer = self._file.timers.get(timer_id)
        if timer is None:
            return Site(TIMER, "note", _DAMAGED)
        site = Site(TIMER, timer.group, timer.name, timer.file, timer.line)
        site = site._replace(throttled=timer.name in self._throttled, tau_groups=timer.tau_groups)
        if timer.group == "mpi" or not timer.frame:
            return site
        entry = frame_sites(self._file, timer.frame)[0]
        # Only the source file tells that a trailing underscore is Fortran's.
        is_better = not timer.name or f"{entry.function}_" == timer.name
        return site._replace(
            function=entry.function if is_better else timer.name,
            **{name: getattr(entry, name) for name in ("file", "line", "module", "address")},
        )

    def _construct_site(self, site: Site, context: int, parent: int) -> Site:
        """An OpenMP timer is named after its place, or else that of the construct around it."""
        if site.function == openmp_code.IMPLICIT_TASK:
            return site
        (frame,) = self._file.call_sites.get(context, (0,))
        outer = self.tree.sites[parent]
        while outer.function == openmp_code.IMPLICIT_TASK:
            parent = self.tree.parents[parent]
            outer = self.tree.sites[parent]
        around = None
        if outer.group == "openmp":
            around = outer._replace(function=(outer.function or "").partition(" ")[2])
        is_known = frame and not openmp_code.is_runtime(self._file, frame)
        own = frame_sites(self._file, frame)[-1] if is_known else around
        if own is None:
            return site
        function = (is_known and openmp_code.source_function(own)) or (around and around.function)
        name = " ".join(filter(None, [site.function, function or None]))
        return site._replace(function=name, file=own.file, line=own.line, module=own.module)

    def _under(self, node: int, sites: Sequence[Site]) -> int:
        for site in sites:
            node = self.tree.child(node, site)
        return node

    def _caller_node(self, top: int, stack: int, with_loops: bool, kind: str = UNWIND) -> int:
        file, known, unseen = self._file, self._callers[top], []
        while stack not in known:
            caller, frame = file.stacks.get(stack, (0, 0))
            unseen.append((stack, frame))
            stack = caller if caller < stack else 0
        node = known[stack]
        for stack, frame in reversed(unseen):
            node = known[stack] = self._under(node, frame_sites(file, frame, with_loops, kind))
        return node

    def _place_top(self, context: int, end: int, cause: int | None) -> tuple[int, bool, str]:
        """The node above a stack, whether loops show there, and the kind of its callers."""
        timer = self.timer(context)
        top, kind = self.tree.context(timer), UNWIND
        if cause is not None:
            kind = PREEMPTED if cause == schema.Cause.PREEMPTED else BLOCKED
            top = self.tree.child(top, Site(kind, "cause", _CAUSES.get(cause, "other")))
        if end not in schema.WHOLE_ENDS:
            top = self.tree.child(top, Site(kind, "note", f"[stack cut: {schema.end_text(end)}]"))
        self._callers.setdefault(top, {0: top})
        return top, self._with_loops or timer in self._showing_loops, kind

    def wait(self, context: int, stack: int, end: int, cause: int) -> int:
        top, with_loops, kind = self._top(context, end if stack else schema.End.ROOT, cause)
        return self._caller_node(top, stack, with_loops, kind)

    def sample(self, context: int, stack: int, end: int) -> int:
        top, with_loops, _ = self._top(context, end, None)
        if not stack:
            return self.tree.child(top, Site(SAMPLE, "note", "[kernel]"))
        caller, frame = self._file.stacks.get(stack, (0, 0))
        above = self._caller_node(top, caller, with_loops)
        return self._under(above, frame_sites(self._file, frame, with_loops, SAMPLE))
