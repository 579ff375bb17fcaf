"""Turns one collector file's frames, stacks and contexts into nodes of a call tree."""

import functools
import os
from collections.abc import Sequence

from tausample.catalog import estimates
from tausample.catalog.estimates import PAGE_FAULTS
from tausample.catalog.groups import Group
from tausample.catalog.openmp import IMPLICIT_TASK
from tausample.loaders.recording import openmp_code, thread_names
from tausample.loaders.recording.stacks import frames_of
from tausample.profile.tree import (
    BLOCKED,
    PREEMPTED,
    ROOT,
    SAMPLE,
    STACK_CUT,
    TIMER,
    UNWIND,
    WAITS,
    Kind,
    Site,
    Tree,
)
from tausample.recording import names, schema
from tausample.recording.reader import CollectorFile
from tausample.scopes import Scope
from tausample.text.printable import encodable

_DAMAGED = "[lost to damage]"
_REMEMBERED_FRAMES = 1 << 15
_GROUPS = {"function": Group.USER, "inlined": Group.INLINED}
_GROUPS_OF_KINDS: dict[int, Group] = {
    schema.FrameKind.KERNEL: Group.KERNEL,
    schema.FrameKind.PYTHON: Group.PYTHON,
}
CAUSE_NAMES = {
    **{cause.value: cause.name.lower().replace("_", " ") for cause in schema.Cause},
    schema.Cause.PREEMPTED: "waiting for a CPU",
    schema.Cause.UNKNOWN: "cause unknown",
    schema.Cause.IO: "I/O",
    schema.Cause.GIL: "GIL",
}


def frame_sites(
    file: CollectorFile, frame: int, with_loops: bool = False, kind: Kind = UNWIND
) -> Sequence[Site]:
    """Returns the labels of one frame: its function, and then what is inlined there, and loops.

    They all get a wait's `kind`, but only the last gets the kind SAMPLE.
    """
    module_id, _, guessed, frame_kind = file.frames.get(frame, schema.NO_FRAME)
    module = file.modules.get(module_id)
    # Addresses in no mapping have a placeholder too, but it stands for code of the program's.
    is_placeholder = frame_kind == schema.FrameKind.PLACEHOLDER
    if module is None or (is_placeholder and module.kind != schema.ModuleKind.UNKNOWN):
        return (Site(kind, Group.NOTE, module.path if module else _DAMAGED),)
    scopes = tuple(file.names.get(frame, ()))
    if frame_kind == schema.FrameKind.ESTIMATE:
        routine = _code_sites(UNWIND, frame_kind, module.path, False, False, scopes)[0]
        name = estimates.row_name(thread_names.routine_at(file, frame))
        return routine, Site(kind, Group.NOTE, name)
    is_guessed = bool(guessed) and frame_kind != schema.FrameKind.PYTHON
    return _code_sites(kind, frame_kind, module.path, is_guessed, with_loops, scopes)


def is_estimate(file: CollectorFile, frame: int) -> bool:
    """Whether this is a Python frame that was read at another moment than the rest of its stack."""
    _, _, guessed, frame_kind = file.frames.get(frame, schema.NO_FRAME)
    return bool(guessed) and frame_kind == schema.FrameKind.PYTHON


@functools.lru_cache(_REMEMBERED_FRAMES)
def _code_sites(
    kind: Kind,
    frame_kind: int,
    path: str,
    is_guessed: bool,
    with_loops: bool,
    scopes: tuple[Scope, ...],
) -> Sequence[Site]:
    """Cached, because the files of a job have most of their frames in common."""
    sites: list[Site] = []
    path, outer_kind = encodable(path), kind if kind in WAITS else UNWIND
    for scope, function, source, line, start in scopes or [names.NAMELESS]:
        if scope == "inlined" and sites and (source or "").endswith("/TAU.h"):
            continue  # our header's wrapper around a call into the runtime
        if scope != "loop":
            group = _GROUPS_OF_KINDS.get(frame_kind) or _GROUPS[scope]
            guessed = is_guessed and not sites
            sites.append(Site(outer_kind, group, function, source, line, path, start, guessed))
        elif with_loops:
            # A loop stands between its function as a whole and the line within it.
            within = sites.pop()
            if not sites or sites[-1].group != Group.LOOP or sites[-1].function != within.function:
                sites.append(within._replace(line=0))
            loop = Site(outer_kind, Group.LOOP, within.function, source, line, path, start)
            sites += [loop, within]
    if frame_kind == schema.FrameKind.FAULTS:
        faulting = sites[-1]
        name = f"{PAGE_FAULTS} in {faulting.function or os.path.basename(path)}"
        sites.append(faulting._replace(group=Group.KERNEL, function=name, guessed=False))
    if kind == SAMPLE:
        sites[-1] = sites[-1]._replace(kind=SAMPLE)
    return tuple(sites)


def stack_sites(file: CollectorFile, stack: int) -> tuple[Site, ...]:
    """Returns the labels of a whole stack, outermost first."""
    return tuple(site for frame in frames_of(file, stack) for site in frame_sites(file, frame))


class Nodes:
    """Finds the nodes for one file's timers, samples and waits, and adds them to `tree` as needed.

    `throttled` has the names of the timers that were throttled in any of the recording's files.
    """

    def __init__(
        self, file: CollectorFile, tree: Tree, with_loops: bool, throttled: set[str]
    ) -> None:
        self._throttled = throttled
        self._file, self.tree, self._with_loops = file, tree, with_loops
        self._timers = {schema.ROOT_CONTEXT: ROOT}
        self._showing_loops: set[int] = set()
        self.estimated_frames: set[Site] = set()
        self._callers: dict[int, dict[int, int]] = {}  # by the node above a stack, and the stack
        self.stack = functools.cache(functools.partial(stack_sites, file))
        self._top = functools.cache(self._find_top)

    def timer(self, context: int) -> int:
        """Returns the node of a context's innermost timer."""
        path: dict[int, int] = {}
        while (
            context not in self._timers and context in self._file.contexts and context not in path
        ):
            parent, path[context] = self._file.contexts[context]
            context = parent
        if context not in self._timers:
            name = "[timer overflow]" if context == schema.OVERFLOW_CONTEXT else "[context unknown]"
            self._timers[context] = self.tree.child(ROOT, Site(TIMER, Group.NOTE, name))
        node = self._timers[context]
        for each, timer in reversed(path.items()):
            site, record = self._timer_site(timer), self._file.timers.get(timer)
            if site.group == Group.OPENMP:
                site = self._construct_site(site, each, node)
            shows_loops = node in self._showing_loops or (record and record.shows_loops)
            node = self._timers[each] = self.tree.child(node, site)
            if shows_loops:
                self._showing_loops.add(node)
        return node

    def _timer_site(self, timer_id: int) -> Site:
        timer = self._file.timers.get(timer_id)
        if timer is None:
            return Site(TIMER, Group.NOTE, _DAMAGED)
        site = Site(TIMER, Group(timer.group), timer.name, timer.file, timer.line)
        site = site._replace(throttled=timer.name in self._throttled, tau_groups=timer.tau_groups)
        if timer.group == schema.TimerGroup.MPI or not timer.frame:
            return site
        entry = frame_sites(self._file, timer.frame)[0]
        # Only the source file tells that a trailing underscore is Fortran's.
        is_better = not timer.name or f"{entry.function}_" == timer.name
        return site._replace(
            function=entry.function if is_better else timer.name,
            file=entry.file,
            line=entry.line,
            module=entry.module,
            address=entry.address,
        )

    def _construct_site(self, site: Site, context: int, parent: int) -> Site:
        """Returns an OpenMP timer's label, with the function and line of its construct.

        If those are not known, it takes those of the construct around it. An implicit task always
        does, so that each region's work has a row of its own.
        """
        (frame,) = self._file.call_sites.get(context, (0,))
        outer, around = self.tree.sites[parent], None
        if outer.group == Group.OPENMP:
            around = outer._replace(function=(outer.function or "").partition(" ")[2])
        has_line = site.function != IMPLICIT_TASK and frame
        is_known = has_line and not openmp_code.is_runtime(self._file, frame)
        own = openmp_code.position(site, frame_sites(self._file, frame)) if is_known else around
        if own is None:
            return site
        function = (is_known and openmp_code.source_function(own)) or (around and around.function)
        name = " ".join(filter(None, [site.function, function or None]))
        return site._replace(function=name, file=own.file, line=own.line, module=own.module)

    def _under(self, node: int, frame: int, with_loops: bool, kind: Kind) -> int:
        sites = frame_sites(self._file, frame, with_loops, kind)
        if is_estimate(self._file, frame):
            self.estimated_frames.update(sites)
        for site in sites:
            node = self.tree.child(node, site)
        return node

    def _caller_node(self, top: int, stack: int, with_loops: bool, kind: Kind = UNWIND) -> int:
        """Returns the node of a stack's innermost frame, beneath the node `top`."""
        file, known, unseen = self._file, self._callers[top], []
        while stack not in known:
            caller, frame = file.stacks.get(stack, (0, 0))
            unseen.append((stack, frame))
            stack = caller if caller < stack else 0
        node = known[stack]
        for stack, frame in reversed(unseen):
            node = known[stack] = self._under(node, frame, with_loops, kind)
        return node

    def _find_top(self, context: int, end: int, cause: int | None) -> tuple[int, bool, Kind]:
        """Returns the node above a stack, whether loops show there, and the kind of its callers."""
        timer = self.timer(context)
        top, kind = self.tree.context(timer), UNWIND
        if cause is not None:
            kind = PREEMPTED if cause == schema.Cause.PREEMPTED else BLOCKED
            top = self.tree.child(top, Site(kind, Group.CAUSE, CAUSE_NAMES.get(cause, "other")))
        if end not in schema.WHOLE_ENDS:
            top = self.tree.child(
                top, Site(kind, Group.NOTE, f"{STACK_CUT}{schema.end_text(end)}]")
            )
        self._callers.setdefault(top, {0: top})
        return top, self._with_loops or timer in self._showing_loops, kind

    def wait(self, context: int, stack: int, end: int, cause: int) -> int:
        """Returns the node of a wait. `end` says why the unwinding of its stack ended."""
        top, with_loops, kind = self._top(context, end if stack else schema.End.ROOT, cause)
        return self._caller_node(top, stack, with_loops, kind)

    def sample(self, context: int, stack: int, end: int) -> int:
        """Returns the node of a sample. `end` says why the unwinding of its stack ended."""
        top, with_loops, _ = self._top(context, end, None)
        if not stack:
            return self.tree.child(top, Site(SAMPLE, Group.NOTE, "[kernel]"))
        caller, frame = self._file.stacks.get(stack, (0, 0))
        above = self._caller_node(top, caller, with_loops)
        return self._under(above, frame, with_loops, SAMPLE)
