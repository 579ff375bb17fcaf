"""A snapshot in words: the odd ranks first, and the libraries' helper threads last."""

import itertools
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tausample.cpp_names import in_brief
from tausample.loaders.deaths import frame_text
from tausample.printable import counted, listed, printable
from tausample.profile.tree import UNWIND, Site
from tausample.ranges import as_ranges
from tausample.sampler.snapshot import likeness
from tausample.sampler.snapshot.likeness import Alike
from tausample.sampler.snapshot.model import Frame, Place, Snapshot, Thread

_WIDTH, _MOST_ODD = 100, 3
_LEGEND = "~ marks frames that differ between the ranks of a group, or from moment to moment."


def _text(frame: Frame) -> str:
    function, file, line, module, address, _, is_inlined, is_guessed = frame
    group = "inlined" if is_inlined else "user"
    return frame_text(Site(UNWIND, group, function, file, line, module, address, is_guessed))


def _ranks(threads: Sequence[Thread]) -> set[int]:
    return {each.rank for each in threads if each.rank is not None}


def _owners(threads: Sequence[Thread]) -> str:
    if ranks := _ranks(threads):
        return f"{'ranks' if len(ranks) > 1 else 'rank'} {as_ranges(ranks)}"
    pids = list(dict.fromkeys(str(each.pid) for each in threads))
    return f"{'processes' if len(pids) > 1 else 'process'} {listed(pids)}"


def _who(group: Alike) -> str:
    first, count = group.threads[0], len(group.threads)
    if first.is_main:
        return _owners(group.threads)
    threads = f"thread {first.tid}" if count == 1 else f"{count:,} threads"
    return f"{threads} of {_owners(group.threads)}"


def _where(place: Place) -> str:
    depth, frames = likeness.own_depth(place.frames), place.frames
    if not depth:
        return place.state
    # The innermost line that is likely to be the user's own.
    lines = (f for f in frames[depth - 1 :: -1] if f.line and "/include/" not in (f.file or ""))
    frame = next((f for f in lines if f.module == frames[depth - 1].module), frames[depth - 1])
    call = likeness.parallel_call(frames)
    own = _text(frame._replace(is_inlined=False, is_guessed=False))
    return f"in {call}, called by {own}" if call else f"in {own}, {place.state}"


def _heading(group: Alike, shows_steps: bool) -> str:
    first, hosts = group.threads[0], sorted({each.host for each in group.threads})
    names = sorted({each.name for each in group.threads if not each.is_main})
    parts = [first.program, *(f'"{n}"' for n in names[:3] if not first.program.startswith(n))]
    parts += [f"step {first.step}"] * (shows_steps and first.step is not None)
    if len({(each.host, each.pid) for each in group.threads}) == 1 and first.rank is not None:
        parts.append(f"pid {first.pid}")
    states = [state for state, _ in Counter(each.state for each in group.places).most_common(3)]
    text = f"{_who(group)} ({', '.join(parts)} on {listed(hosts, 3)}): {'; '.join(states)}"
    here = sum(place.looks for place in group.places)
    looks = sum(place.looks for each in group.threads for place in each.places)
    return text + f", and moving: here at {here:,} of {looks:,} looks" * (here < looks)


def _stack(group: Alike) -> Iterator[str]:
    """Innermost first. Recursion takes one line."""
    place, common = group.places[0], likeness.common_depth(group.places)
    lines = [f"  {' ' if n < common else '~'} {_text(f)}" for n, f in enumerate(place.frames)]
    for line, run in itertools.groupby(reversed(lines)):
        count = len(list(run))
        yield line + f", {count:,} times" * (count > 1)
    if place.cut:
        yield f"    [stack cut: {place.cut}]" if place.frames else f"    [{place.cut}]"


def _helpers(group: Alike) -> Iterator[str]:
    place = group.places[0]
    names = (
        in_brief(frame.function or os.path.basename(frame.module)) + " (guessed)" * frame.is_guessed
        for frame in reversed(place.frames)
    )
    chain = " < ".join(name for name, _ in itertools.groupby(names))
    yield f"  {_who(group)}: {place.state}"
    yield from textwrap.wrap(
        chain, _WIDTH, initial_indent="    ", subsequent_indent="      ", break_on_hyphens=False
    )


def _odd_ones(groups: Sequence[Alike]) -> list[Alike]:
    """Among main threads, or failing that the program's others: those unlike most of their kind."""
    for is_main in (True, False):
        kinds = defaultdict(list)
        for group in groups:
            first = group.threads[0]
            if first.is_main == is_main and not group.is_of_helpers and group.places[0].frames:
                kinds[first.program, first.step, first.rank is None].append(group)
        odd = []
        for kind in kinds.values():
            sizes = [len({(t.host, t.pid) for t in group.threads}) for group in kind]
            odd += [g for g, size in zip(kind, sizes, strict=True) if 2 * size <= max(sizes)]
        if odd:
            return odd
    return []


def _in_order(snapshot: Snapshot) -> list[Alike]:
    threads = sorted(snapshot.threads, key=lambda t: (t.rank or 0, t.host, t.pid, t.tid))
    return sorted(
        likeness.grouped(threads),
        key=lambda group: (
            *(group.is_of_helpers, group.threads[0].rank is None, not group.threads[0].is_main),
            len(group.threads),
        ),
    )


def warnings(snapshot: Snapshot) -> Iterator[str]:
    yield from snapshot.notes
    steps = defaultdict(list)
    for thread in snapshot.threads:
        steps[thread.step, thread.job_size].append(thread)
    for (_, size), threads in steps.items():
        if size and size < 1 << 22 and (missing := set(range(size)) - _ranks(threads)):
            yield (
                f"Not seen, of {size:,} ranks: {as_ranges(missing)}. They have ended, or are on "
                "other nodes, which `srun --overlap` reaches."
            )


def _lines(snapshot: Snapshot) -> Iterator[str]:
    threads, groups = snapshot.threads, _in_order(snapshot)
    ranks = {(each.step, each.rank) for each in threads if each.rank is not None}
    counts = [counted(len(ranks), "rank")] * bool(ranks)
    counts.append(counted(len({(t.host, t.pid) for t in threads}), "process", "processes"))
    hosts = listed(sorted(snapshot.hosts))
    yield f"{', '.join(counts)}, {counted(len(threads), 'thread')} on {hosts}"
    odd = _odd_ones(groups)
    for group in odd[:_MOST_ODD]:
        yield f"Unlike the others: {_who(group)}, {_where(group.places[0])}"
    if odd[_MOST_ODD:]:
        yield f"and {counted(len(odd) - _MOST_ODD, 'more small group')}"
    shows_steps = len({step for step, _ in ranks}) > 1
    in_full = [group for group in groups if not group.is_of_helpers]
    for group in in_full:
        yield from ("", _heading(group, shows_steps), *_stack(group))
    if helpers := groups[len(in_full) :]:
        yield from ("", "Libraries' own threads:")
        yield from (line for group in helpers for line in _helpers(group))
    if any(likeness.common_depth(each.places) < len(each.places[0].frames) for each in in_full):
        yield from ("", _LEGEND)


def as_text(snapshot: Snapshot) -> str:
    return "".join(f"{printable(line)}\n" for line in _lines(snapshot))


def _thread_facts(thread: Thread, place: Place) -> dict[str, Any]:
    fields = ("function", "file", "line", "module", "address", "is_inlined", "is_guessed")
    return {
        **{name: getattr(thread, name) for name in ("rank", "step", "host", "pid", "tid", "name")},
        "state": place.state,
        "stack": [{name: getattr(f, name) for name in fields} for f in reversed(place.frames)],
        "stack_cut": place.cut,
    }


def facts(snapshot: Snapshot) -> dict[str, Any]:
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
                "threads": list(map(_thread_facts, group.threads, group.places)),
            }
            for group in groups
        ],
        "warnings": list(warnings(snapshot)),
    }
