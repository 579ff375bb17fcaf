"""The OpenMP view: the threads' efficiency, each region's work and imbalance, and the waits."""

from collections.abc import Iterator

import numpy as np

from tausample.analysis.threads import constructs, lock_holders, overhead, regions
from tausample.analysis.threads.overhead import Overhead
from tausample.analysis.threads.regions import Regions
from tausample.catalog import openmp
from tausample.catalog.events import EventType
from tausample.columns import tables
from tausample.exporters import units
from tausample.exporters.names import binary_tags, site_name
from tausample.exporters.sections import Amount, Column, Expendable, Row, Section, Text, joined
from tausample.profile.tree import Site
from tausample.text.cpp_names import in_brief
from tausample.views.request import NothingToShow, Request

EVENTS_HINT = "For the holders of locks, see --view openmp."
_MOST_HOLDERS = 3
_EXPENDABLE = [Expendable(heading, 32) for heading in ("#Call", "Other", "Threads", "MPI")]


def _place(construct: Site) -> str:
    code = constructs.code_of(construct)
    function = in_brief(code.function) if code.function else "[place unknown]"
    return site_name(code._replace(function=function), whole_paths=False)


def _efficiency(found: Overhead) -> Section:
    factors = {name: Amount(value, units.PERCENT) for name, value in found.efficiencies.items()}
    parts = {
        "work": found.useful,
        "in MPI": found.mpi,
        "idle while one thread is in MPI": found.serial_in_mpi,
        "idle in serial sections": found.serial - found.serial_in_mpi,
        "imbalance: waiting at barriers for the slowest thread": found.imbalance,
        "waiting for locks": found.locks,
        "scheduling: the runtime's own time": found.scheduling,
    }
    terms: list[Text] = [
        ["serialisation ", factors["serialisation"]],
        ["load balance ", factors["load_balance"]],
        ["scheduling ", factors["scheduling"]],
    ]
    return Section(
        title=["The mean thread's time, in teams of up to ", Amount(found.threads, units.COUNT)],
        columns=[Column("%Time", units.SHARE), Column("msec", units.MILLISECONDS)],
        name_heading="Part",
        rows=[Row([time / found.wall, time * 1e9], name) for name, time in parts.items() if time],
        notes=[["TALP's efficiency ", factors["parallel"], " = ", joined(" x ", terms)]],
    )


def _regions(found: Regions, rank_count: int) -> Section:
    inside = found.inside
    parts = ("work", "barrier", "lock", "mpi", "imbalance")
    columns = {name: inside[name] for name in ("region", "wall", "calls")}
    columns |= {name: inside[name] / inside["threads"] for name in parts}
    sums = tables.sum_by(columns | {"capacity": inside["threads"] * inside["wall"]}, ["region"])
    sums = tables.take(sums, np.argsort(-sums["wall"], kind="stable"))
    other = sums["wall"] - sums["work"] - sums["barrier"] - sums["lock"] - sums["mpi"]
    times = {
        "Work": sums["work"],
        "Barrier": sums["barrier"],
        **{
            head: sums[part]
            for head, part in (("Locks", "lock"), ("MPI", "mpi"))
            if sums[part].any()
        },
        "Other": np.maximum(other, 0),
    }
    whole = inside["wall"].sum() + found.outside["time"].sum()
    values = {
        Column("%Time", units.SHARE): sums["wall"] / max(whole, 1),
        Column("Wall ms", units.MILLISECONDS): sums["wall"] / rank_count,
        **{Column(head, units.MILLISECONDS): time / rank_count for head, time in times.items()},
        Column("Imbal.", units.WHOLE_PERCENT): sums["imbalance"] / sums["wall"],
        Column("Threads", units.MEAN_COUNT): (sums["capacity"] / sums["wall"]).round(1),
        Column("#Call", units.COUNT): sums["calls"] / rank_count,
    }
    sites = [found.constructs.regions[region] for region in sums["region"].tolist()]
    names = list(map(_place, sites))
    tags = binary_tags(names, [site.module for site in sites])
    return Section(
        title="Parallel regions; a region's wall time is split as for its mean thread",
        columns=list(values),
        name_heading="Region",
        rows=[
            Row([each[at] for each in values.values()], names[at], tag=tags[at], source=site)
            for at, site in enumerate(sites)
        ],
        notes=["Imbal. is the share of the region's time that equal work could save."],
        expendable=_EXPENDABLE,
    )


def _behind(holder: Site, time: float) -> Text:
    name = site_name(holder._replace(function=in_brief(holder.function or "")), whole_paths=False)
    return [Amount(time, units.MILLISECONDS), f" ms behind a holder that took it in {name}"]


def _waits(request: Request) -> Section:
    rows, holders = [], lock_holders.by_wait(request.data)
    for row in sorted(request.summary.flat(), key=lambda row: -row.inclusive):
        kind = constructs.kind_of(row.site)
        if kind.startswith((openmp.SYNC_PREFIX, openmp.MUTEX_PREFIX)):
            what = kind.removeprefix(openmp.SYNC_PREFIX).removeprefix(openmp.MUTEX_PREFIX)
            name = f"{what.replace('_', ' ').lower()} in {_place(row.site)}"
            each = row.inclusive / row.calls if row.calls else None
            details = [
                _behind(holder, time / request.summary.rank_count)
                for holder, time in holders[row.site].most_common(_MOST_HOLDERS)
            ]
            rows.append(
                Row([row.inclusive, row.calls, each], name, details=details, source=row.site)
            )
    return Section(
        title="Barriers and locks, summed over the threads",
        columns=[
            Column("msec", units.MILLISECONDS),
            Column("#Call", units.COUNT),
            Column("us/call", units.MICROSECONDS),
        ],
        rows=rows,
    )


def shows(event: EventType) -> bool:
    """Whether this view shows an event, which the flat view then leaves out."""
    return event.is_a(openmp.LOCK_WAIT)


def sections(request: Request) -> Iterator[Section]:
    data = request.data
    found = regions.of_profile(data) if constructs.has_regions(data.tree) else None
    if found is None or not tables.length(found.inside):
        raise NothingToShow(
            "No team of OpenMP threads was timed in what is selected.",
            "`tausample info` says why, if the program has any.",
        )
    if lost := overhead.of_regions(data, found):
        yield _efficiency(lost)
    yield _regions(found, request.summary.rank_count).limited(request.limit)
    yield _waits(request).limited(request.limit)
