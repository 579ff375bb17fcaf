"""The MPI view: time by call and call site, imbalance, and who waits for whom."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tausample.analysis import code_kinds, communication
from tausample.analysis.communication import Call
from tausample.analysis.rules import imbalance
from tausample.analysis.waiting.call_sites import MeanWaiting, SiteWaiting, Waiting
from tausample.columns import tables
from tausample.columns.tables import Array
from tausample.exporters import units
from tausample.exporters.names import THROTTLED, binary_tags, site_name
from tausample.exporters.sections import (
    Amount,
    Column,
    Expendable,
    Row,
    Section,
    Text,
    Value,
    worded,
)
from tausample.profile.measurements import Measurements
from tausample.text.cpp_names import in_brief
from tausample.text.ranges import as_ranges
from tausample.views.request import NothingToShow, Request

_MEAN = Column("Mean ms", units.MILLISECONDS)
_CALL_COLUMNS = [
    Column("%Time", units.SHARE),
    _MEAN,
    Column("Min", units.MILLISECONDS),
    Column("Max", units.MILLISECONDS),
    Column("Imbal.", units.WHOLE_PERCENT),
    Column("#Call", units.COUNT),
    Column("us/call", units.MICROSECONDS),
]
_EXPENDABLE = ("us/call", "Min", "Max", "Bytes", "#Call", "Of call")
_MOST_ROOM_FOR_NAMES = 48
_NEARLY_ALL = 0.95  # of wall time
_LONGEST_LIST = 11  # of ranks, in characters


def no_calls() -> NothingToShow:
    """Returns the error for a selection in which no call of MPI or OpenSHMEM was timed."""
    return NothingToShow(
        "No call of MPI or OpenSHMEM was timed in what is selected.",
        "`tausample info` says why, if the program makes any.",
    )


def _name(call: Call | SiteWaiting) -> str:
    name = site_name(call.site, whole_paths=False)
    if call.site.throttled:
        name += THROTTLED
    if (caller := call.caller) is None:
        return name
    brief = caller._replace(function=caller.function and in_brief(caller.function))
    return f"{name} in {site_name(brief, whole_paths=False)}"


def _tags(calls: Sequence[Call | SiteWaiting]) -> list[str]:
    modules = [call.caller.module if call.caller else None for call in calls]
    return binary_tags(list(map(_name, calls)), modules)


def _call_row(call: Call, wall: float, tag: str = "") -> Row:
    time, calls = call.time, call.calls.sum()
    values: list[Value] = [
        time.sum() / wall if wall else None,
        time.mean(),
        time.min(),
        time.max(),
        imbalance.share(time),
        calls,
        time.sum() / calls if calls else None,
    ]
    if call.bytes is not None:
        values.append(call.bytes.sum() if call.bytes.any() else None)
    return Row(values, _name(call), tag=tag, source=call.caller or call.site)


def _waiting_row(site: SiteWaiting, tag: str, rank_count: int) -> Row:
    is_late = imbalance.late_ranks(site.waiting)
    late = "in turn" if is_late.all() else as_ranges(site.ranks[is_late].tolist())
    # The late rank may be one that calls from another line.
    is_known = site.is_collective and rank_count > 1
    is_known &= len(site.ranks) == rank_count or not is_late.all()
    if len(late) > _LONGEST_LIST:
        late = f"{np.count_nonzero(is_late):,} ranks"
    values: list[Value] = [
        site.waiting.sum() / rank_count,
        site.waiting.min() * (len(site.ranks) == rank_count),
        site.waiting.max(),
        site.waiting.sum() / site.time.sum(),
        late if is_known else None,
        "estimate" if site.is_estimate else "matched",
    ]
    return Row(values, _name(site), tag=tag, source=site.caller)


def _waiting(waiting: Waiting, rank_count: int) -> Section:
    """Returns the time that ranks wait at each call site, and who comes last to it."""
    sites = [site for site in waiting.by_call_site() if site.waiting.any()]
    return Section(
        title="Waiting by call site, without the transfer",
        columns=[
            *_CALL_COLUMNS[1:4],
            Column("Of call", units.WHOLE_PERCENT),
            Column("Late", units.WORD),
            Column("How", units.WORD),
        ],
        rows=[_waiting_row(s, tag, rank_count) for s, tag in zip(sites, _tags(sites), strict=True)],
    )


def _share_inside(libraries: set[str], inside: float, wall: float, of_callers: float) -> Text:
    """Words the calls' share of wall time, and of their own threads' if others work as well."""
    opening = f"In {' and '.join(sorted(libraries))} calls: "
    text: list[Text] = [opening, Amount(inside / max(wall, 1), units.PERCENT), " of wall time"]
    if of_callers >= _NEARLY_ALL * wall:
        return text
    share = Amount(inside / max(of_callers, 1), units.PERCENT)
    return [*text, ", and ", share, " of the calling threads' time"]


def _mean_waiting(mean: MeanWaiting) -> Text:
    def milliseconds(seconds: float) -> Text:
        return [Amount(seconds * 1e9, units.MILLISECONDS), " ms"]

    in_collectives, for_peers = map(milliseconds, (mean.collectives, mean.point_to_point))
    text = [
        "The mean rank waits ",
        in_collectives,
        " in collectives, and ",
        for_peers,
        " for peers",
    ]
    return (
        [*text, "; ", milliseconds(mean.estimated), " of that is estimated"]
        if mean.estimated
        else text
    )


def _waits(data: Measurements) -> Section:
    pairs = communication.waiting(data)
    pairs = tables.take(pairs, np.argsort(-pairs["sum"], kind="stable"))
    columns = (pairs[name].tolist() for name in ("sum", "count", "rank", "peer"))
    return Section(
        title="Time in blocking sends and receives by peer, with the transfer",
        columns=[Column("ms", units.MILLISECONDS), Column("Waits", units.COUNT)],
        name_heading="Rank",
        rows=[
            Row([time, count], f"{rank} waits for {peer}")
            for time, count, rank, peer in zip(*columns, strict=True)
        ],
    )


def _by_rank(ranks: Array, inside: Array, wall: Array) -> Section:
    return Section(
        title="Ranks, with the most work first",
        columns=[
            Column("%Inside", units.SHARE),
            Column("Inside ms", units.MILLISECONDS),
            Column("Outside ms", units.MILLISECONDS),
        ],
        name_heading="Rank",
        rows=[
            Row([inside[at] / max(wall[at], 1), inside[at], wall[at] - inside[at]], str(ranks[at]))
            for at in np.argsort(inside - wall, kind="stable").tolist()
        ],
    )


def _with_expendable_columns(section: Section) -> Section:
    """Lets a narrow terminal drop columns, but only as many as the longest name needs."""
    longest = max((len(worded(row.name) + row.tag) for row in section.rows), default=0)
    room = min(longest, _MOST_ROOM_FOR_NAMES)
    return replace(section, expendable=[Expendable(heading, room) for heading in _EXPENDABLE])


def sections(request: Request) -> Iterator[Section]:
    data = request.summary.data
    if not any(map(code_kinds.is_mpi_call, data.tree.sites)):
        raise no_calls()
    calls = communication.Calls(data)
    if not (functions := calls.by_function()):
        raise no_calls()
    sites, of_callers = calls.by_call_site(), calls.wall_times()
    wall = request.summary.total * request.summary.rank_count
    inside = np.sum([call.time for call in functions], axis=0)
    libraries = {call.site.traits.api or "" for call in functions}
    notes = [_share_inside(libraries, inside.sum(), wall, of_callers.sum())]
    waiting = Waiting(data)
    if mean := waiting.of_mean_rank():
        notes.append(_mean_waiting(mean))
    yield Section(notes=notes)
    by_function = Section(
        title="Calls; times are for one rank, counts and bytes for all",
        columns=[*_CALL_COLUMNS, Column("Bytes", units.BYTES)],
        rows=[_call_row(call, wall) for call in functions],
    )
    by_site = Section(
        title="Call sites",
        columns=_CALL_COLUMNS,
        rows=[_call_row(call, wall, tag) for call, tag in zip(sites, _tags(sites), strict=True)],
    )
    yield _with_expendable_columns(by_function.limited(request.limit))
    yield _with_expendable_columns(by_site.limited(request.limit))
    yield _with_expendable_columns(_waiting(waiting, len(calls.ranks)).limited(request.limit))
    yield _waits(data).limited(request.limit)
    yield _by_rank(calls.ranks, inside, of_callers).limited(request.limit)
