"""Turns one collector file's frames, stacks and contexts into nodes of the shared tree."""

import functools

from tausample.loaders import openmp_code
from tausample.loaders.walks import frames_of
from tausample.printable import encodable
from tausample.profile.tree import BLOCKED, PREEMPTED, ROOT, SAMPLE, TIMER, UNWIND, Site, Tree
from tausample.recording import names, schema
from tausample.recording.reader import CollectorFile

_DAMAGED = "[lost to damage]"
_GROUPS = {"function": "user", "inlined": "inlined"}
_CAUSES = {
    **{cause.value: cause.name.lower().replace("_", " ") for cause in schema.Cause},
    schema.Cause.PREEMPTED: "waiting for a CPU",
    schema.Cause.UNKNOWN: "cause unknown",
    schema.Cause.IO: "I/O",
}


def frame_sites(file: CollectorFile, frame: int, with_loops: bool = False) -> list[Site]:
    """The levels of one frame, outermost first."""
    module_id, _, guessed = file.frames.get(frame, (0, 0, 0))
    module = file.modules.get(module_id)
    if module is None:
        return [Site(UNWIND, "note", _DAMAGED)]
    if module.kind in ("overhead", "note"):
        return [Site(UNWIND, "note", module.path)]
    sites: list[Site] = []
    path = encodable(module.path)
    for kind, function, source, line, start in file.names.get(frame) or [names.NAMELESS]:
        if kind == "inlined" and (source or "").endswith("/TAU.h"):
            continue  # our header's wrapper around a call into the runtime
        if kind != "loop":
            group = "kernel" if module.kind == "kernel" else _GROUPS[kind]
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
        self._sites: dict[tuple[int, bool], list[Site]] = {}
        self._showing_loops: set[int] = set()
        self._callers: dict[tuple[int, int], int] = {}
        self.stack = functools.cache(functools.partial(stack_sites, file))
        self.sample, self.wait = functools.cache(self._sample), functools.cache(self._wait)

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

    def _levels(self, frame: int, with_loops: bool) -> list[Site]:
        if (frame, with_loops) not in self._sites:
            self._sites[frame, with_loops] = frame_sites(self._file, frame, with_loops)
        return self._sites[frame, with_loops]

    def _under(self, node: int, sites: list[Site]) -> int:
        for site in sites:
            node = self.tree.child(node, site)
        return node

    def _caller_node(self, top: int, stack: int, with_loops: bool, kind: str = UNWIND) -> int:
        stacks, unseen = self._file.stacks, []
        while stack and (top, stack) not in self._callers:
            caller, frame = stacks.get(stack, (0, 0))
            unseen.append((stack, frame))
            stack = caller if caller < stack else 0
        node = self._callers.get((top, stack), top)
        for stack, frame in reversed(unseen):
            sites = self._levels(frame, with_loops)
            sites = sites if kind == UNWIND else [site._replace(kind=kind) for site in sites]
            node = self._callers[top, stack] = self._under(node, sites)
        return node

    def _wait(self, context: int, stack: int, end: int, cause: int) -> int:
        timer, kind = self.timer(context), PREEMPTED if cause == schema.Cause.PREEMPTED else BLOCKED
        top = self._under(
            self.tree.context(timer), [Site(kind, "cause", _CAUSES.get(cause, "other"))]
        )
        if stack and end not in schema.WHOLE_ENDS:
            top = self.tree.child(top, Site(kind, "note", f"[stack cut: {schema.end_text(end)}]"))
        return self._caller_node(top, stack, self._with_loops or timer in self._showing_loops, kind)

    def _sample(self, context: int, stack: int, end: int) -> int:
        timer = self.timer(context)
        top, with_loops = (
            self.tree.context(timer),
            self._with_loops or timer in self._showing_loops,
        )
        if end not in schema.WHOLE_ENDS:
            top = self.tree.child(top, Site(UNWIND, "note", f"[stack cut: {schema.end_text(end)}]"))
        caller, frame = self._file.stacks.get(stack, (0, 0))
        *outer, leaf = (
            self._levels(frame, with_loops) if stack else [Site(UNWIND, "note", "[kernel]")]
        )
        node = self._under(self._caller_node(top, caller, with_loops), outer)
        return self.tree.child(node, leaf._replace(kind=SAMPLE))
