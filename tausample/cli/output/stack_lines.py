"""Prints a snapshot of stacks, with the odd ranks first and the libraries' helper threads last."""

import itertools
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tausample.catalog.groups import Group
from tausample.loaders.summary.fatal_signals import frame_text
from tausample.profile.tree import UNWIND, Site
from tausample.sampler.snapshot import grouping
from tausample.sampler.snapshot.grouping import ThreadGroup
from tausample.sampler.snapshot.model import Frame, Snapshot, Stack, Thread
from tausample.text import python_paths
from tausample.text.cpp_names import in_brief
from tausample.text.printable import counted, listed, printable
from tausample.text.ranges import as_ranges

_WIDTH, _MOST_ODD = 100, 3
_LEGEND = "~ marks frames that differ between the ranks of a group, or from moment to moment."


def _text(frame: Frame) -> str:
    function, file, line, module, address, _, is_inlined, is_guessed, is_python = frame
    group = Group.PYTHON if is_python else Group.INLINED if is_inlined else Group.USER
    return frame_text(Site(UNWIND, group, function, file, line, module, address, is_guessed))


def _ranks(threads: Sequence[Thread]) -> set[int]:
    return {each.rank for each in threads if each.rank is not None}


def _of_world(thread: Thread) -> str:
    """Names the thread's world, if there are several and no Slurm step tells it from the others."""
    return "" if thread.world is None or thread.step else f" of world {thread.world}"


def _owners(threads: Sequence[Thread]) -> str:
    if ranks := _ranks(threads):
        return f"{'ranks' if len(ranks) > 1 else 'rank'} {as_ranges(ranks)}{_of_world(threads[0])}"
    pids = list(dict.fromkeys(str(each.pid) for each in threads))
    return f"{'processes' if len(pids) > 1 else 'process'} {listed(pids)}"


def _who(group: ThreadGroup) -> str:
    first, count = group.threads[0], len(group.threads)
    if first.is_main:
        return _owners(group.threads)
    threads = f"thread {first.tid}" if count == 1 else f"{count:,} threads"
    return f"{threads} of {_owners(group.threads)}"


def _where(stack: Stack) -> str:
    depth, frames = grouping.own_depth(stack.frames), stack.frames
    if not depth:
        return stack.state
    # The innermost line that is likely to be the user's own.
    lines = (f for f in frames[depth - 1 :: -1] if f.line and "/include/" not in (f.file or ""))
    frame = next((f for f in lines if f.module == frames[depth - 1].module), frames[depth - 1])
    if frame.is_python or not frame.line:
        users = (f for f in reversed(frames) if f.is_python and python_paths.is_users(f.module))
        frame = next(users, frame)
    call = grouping.parallel_call(frames)
    own = _text(frame._replace(is_inlined=False, is_guessed=False))
    return f"in {call}, called by {own}" if call else f"in {own}, {stack.state}"


def _heading(group: ThreadGroup, shows_steps: bool) -> str:
    first, hosts = group.threads[0], sorted({each.host for each in group.threads})
    names = sorted({each.name for each in group.threads if not each.is_main})
    parts = [first.program, *(f'"{n}"' for n in names[:3] if not first.program.startswith(n))]
    if shows_steps and first.step is not None:
        parts.append(f"step {first.step}")
    if len({(each.host, each.pid) for each in group.threads}) == 1 and first.rank is not None:
        parts.append(f"pid {first.pid}")
    states = [state for state, _ in Counter(each.state for each in group.stacks).most_common(3)]
    text = f"{_who(group)} ({', '.join(parts)} on {listed(hosts, 3)}): {'; '.join(states)}"
    here = sum(stack.observations for stack in group.stacks)
    observations = sum(stack.observations for each in group.threads for stack in each.stacks)
    if here < observations:
        text += f", and moving: here at {here:,} of {observations:,} looks"
    return text


def _stack_lines(group: ThreadGroup) -> Iterator[str]:
    """Yields a group's stack, innermost first. Recursion takes one line."""
    stack, common = group.stacks[0], grouping.common_depth(group.stacks)
    lines = [f"  {' ' if n < common else '~'} {_text(f)}" for n, f in enumerate(stack.frames)]
    for line, run in itertools.groupby(reversed(lines)):
        count = len(list(run))
        yield f"{line}, {count:,} times" if count > 1 else line
    if stack.cut:
        yield f"    [stack cut: {stack.cut}]" if stack.frames else f"    [{stack.cut}]"


def _helpers(group: ThreadGroup) -> Iterator[str]:
    stack = group.stacks[0]
    names = (
        in_brief(frame.function or os.path.basename(frame.module))
        + (" (guessed)" if frame.is_guessed else "")
        for frame in reversed(stack.frames)
    )
    chain = " < ".join(name for name, _ in itertools.groupby(names))
    yield f"  {_who(group)}: {stack.state}"
    yield from textwrap.wrap(
        chain, _WIDTH, initial_indent="    ", subsequent_indent="      ", break_on_hyphens=False
    )


def _odd_ones(groups: Sequence[ThreadGroup]) -> list[ThreadGroup]:
    """Returns the groups unlike most of their kind: of main threads, or failing that of others."""
    for is_main in (True, False):
        kinds = defaultdict(list)
        for group in groups:
            first = group.threads[0]
            if first.is_main == is_main and not group.is_of_helpers and group.stacks[0].frames:
                kinds[first.program, first.step, first.world, first.rank is None].append(group)
        odd = []
        for kind in kinds.values():
            sizes = [len({(t.host, t.pid) for t in group.threads}) for group in kind]
            odd += [g for g, size in zip(kind, sizes, strict=True) if 2 * size <= max(sizes)]
        if odd:
            return odd
    return []


def _in_order(snapshot: Snapshot) -> list[ThreadGroup]:
    threads = sorted(
        snapshot.threads, key=lambda t: (t.world or 0, t.rank or 0, t.host, t.pid, t.tid)
    )
    return sorted(
        grouping.grouped(threads),
        key=lambda group: (
            group.is_of_helpers,
            group.threads[0].rank is None,
            not group.threads[0].is_main,
            len(group.threads),
        ),
    )


def warnings(snapshot: Snapshot) -> Iterator[str]:
    """Yields the snapshot's notes, and a warning for each world of which ranks are missing."""
    yield from map(str, snapshot.notes)
    steps = defaultdict(list)
    for thread in snapshot.threads:
        steps[thread.step, thread.world, thread.job_size].append(thread)
    for (_, _, size), threads in steps.items():
        if size and size < 1 << 22 and (missing := set(range(size)) - _ranks(threads)):
            yield (
                f"Not seen, of {size:,} ranks{_of_world(threads[0])}: {as_ranges(missing)}. "
                "They have ended, or are on other nodes, which `srun --overlap` reaches."
            )


def _lines(snapshot: Snapshot) -> Iterator[str]:
    threads, groups = snapshot.threads, _in_order(snapshot)
    ranks = {(each.step, each.world, each.rank) for each in threads if each.rank is not None}
    counts = [counted(len(ranks), "rank")] if ranks else []
    if (worlds := len({world for _, world, _ in ranks})) > 1:
        counts[0] += f" in {worlds:,} worlds"
    counts.append(counted(len({(t.host, t.pid) for t in threads}), "process", "processes"))
    hosts = listed(sorted(snapshot.hosts))
    yield f"{', '.join(counts)}, {counted(len(threads), 'thread')} on {hosts}"
    odd = _odd_ones(groups)
    for group in odd[:_MOST_ODD]:
        yield f"Unlike the others: {_who(group)}, {_where(group.stacks[0])}"
    if odd[_MOST_ODD:]:
        yield f"and {counted(len(odd) - _MOST_ODD, 'more small group')}"
    shows_steps = len({step for step, _, _ in ranks}) > 1
    in_full = [group for group in groups if not group.is_of_helpers]
    for group in in_full:
        yield from ("", _heading(group, shows_steps), *_stack_lines(group))
    if helpers := groups[len(in_full) :]:
        yield from ("", "Libraries' own threads:")
        yield from (line for group in helpers for line in _helpers(group))
    if any(grouping.common_depth(each.stacks) < len(each.stacks[0].frames) for each in in_full):
        yield from ("", _LEGEND)


def as_text(snapshot: Snapshot) -> str:
    """Returns what `tausample stacks` prints."""
    return "".join(f"{printable(line)}\n" for line in _lines(snapshot))


def _thread_facts(thread: Thread, stack: Stack) -> dict[str, Any]:
    fields: tuple[str, ...] = ("function", "file", "line", "module", "address")
    fields += ("is_inlined", "is_guessed", "is_python")
    return {
        **{name: getattr(thread, name) for name in ("rank", "step", "host", "pid", "tid", "name")},
        "world": None if thread.rank is None else thread.world or 0,
        "state": stack.state,
        "stack": [{name: getattr(f, name) for name in fields} for f in reversed(stack.frames)],
        "stack_cut": stack.cut,
    }


def facts(snapshot: Snapshot) -> dict[str, Any]:
    """Returns what `tausample stacks --json` prints."""
    groups = _in_order(snapshot)
    odd = set(map(id, _odd_ones(groups)))
    return {
        "hosts": sorted(snapshot.hosts),
        "groups": [
            {
                "program": group.threads[0].program,
                "ranks": sorted(_ranks(group.threads)),
                "is_odd": id(group) in odd,
                "is_of_helpers": group.is_of_helpers,
                "threads": list(map(_thread_facts, group.threads, group.stacks)),
            }
            for group in groups
        ],
        "warnings": list(warnings(snapshot)),
    }
