"""The kernel view: the split of wall time by timer and by rank, and the kernel's own events."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from tausample.analysis import kernel_time, split
from tausample.analysis.kernel_time import is_kernel_timer
from tausample.analysis.rules import imbalance
from tausample.exporters import units
from tausample.exporters.names import function_name, site_name
from tausample.exporters.sections import Amount, Column, Row, Section, Text, joined
from tausample.profile import parts
from tausample.profile.tree import Site
from tausample.text.cpp_names import in_brief
from tausample.views import wall_time
from tausample.views.request import Request

_EVENTS_OF_A_TIMER = 3
_TIME = Column("msec", units.MILLISECONDS)


def _timer_name(request: Request, site: Site, kernel_times: Counter[Site]) -> Text:
    if request.width and site.function:  # parameters would push the events off the terminal
        site = site._replace(function=in_brief(site.function))
    name = site_name(site, whole_paths=False)
    by_name: Counter[str] = Counter()
    for event_site, time in kernel_times.items():
        by_name[function_name(event_site)] += time
    longest: list[Text] = [
        [event, " ", Amount(time / request.summary.rank_count, units.MILLISECONDS)]
        for event, time in by_name.most_common(_EVENTS_OF_A_TIMER)
    ]
    return [name, ": ", joined(", ", longest)] if longest else name


def _by_timer(request: Request) -> Section:
    data, indices = request.summary.data, dict[Site, int]()
    timers = (data.tree.sites[node] for node in data.tree.timers(with_kernel=False))
    keys = np.array([indices.setdefault(site, len(indices)) for site in timers])
    totals = wall_time.by_key(split.split_along(data, "node", keys))
    sites, kernel_times = list(indices), kernel_time.by_timer(data)
    rows = [
        Row(
            [sum(times) / request.summary.rank_count, *wall_time.shares(times)],
            _timer_name(request, sites[key], kernel_times[sites[key]]),
            source=sites[key],
        )
        for key, times in sorted(totals.items(), key=lambda each: -sum(each[1]))
    ]
    return Section(
        title="Each timer's own time",
        columns=[_TIME, *wall_time.SHARE_COLUMNS],
        name_heading="Timer: its top kernel events, in msec",
        rows=rows,
    )


def _kernel_events(request: Request) -> Section:
    events = []
    if any(map(is_kernel_timer, request.data.tree.sites)):
        events = [row for row in request.summary.flat() if is_kernel_timer(row.site)]
    return Section(
        title="Kernel events, waiting included",
        columns=[_TIME, Column("#Call", units.INTEGER), Column("Max msec", units.MILLISECONDS)],
        rows=[
            Row([row.inclusive, row.calls, row.inclusive_range[1]], function_name(row.site))
            for row in sorted(events, key=lambda row: (-row.inclusive, -row.calls))
        ],
    )


def _by_rank(request: Request) -> Section:
    """Returns each rank's split and noise.

    Noise is time in which a thread wanted a CPU and something else had it, such as an interrupt.
    """
    data = request.summary.data
    ranks = np.zeros(len(data.owners()), np.int64)
    ranks[data.threads.ids] = data.threads["rank"]
    interrupts = kernel_time.interrupts_by_rank(data, ranks)
    threads, rows, noise = defaultdict(list), {}, {}
    names = ("rank", "host", "allowed_cpus", "migrations")
    for thread in zip(*(data.threads[name].tolist() for name in names), strict=True):
        threads[thread[0]].append(thread[1:])
    for rank, times in wall_time.by_key(split.split_along(data, "thread", ranks)).items():
        hosts, cpus, migrations = zip(*threads[rank], strict=True)
        preempted = times[split.PARTS.index("preempted")]
        noise[rank] = imbalance.noise(
            preempted=preempted, interrupts=interrupts[rank], wall=sum(times)
        )
        values = [rank, sum(times), *wall_time.shares(times), noise[rank], np.nansum(migrations)]
        allowed = " ".join(dict.fromkeys(each for each in cpus if isinstance(each, str)))
        rows[rank] = Row(values, f"{hosts[0]} {allowed}")
    word = "rank" if data.has_ranks else "process"
    has_interrupts = any(map(kernel_time.is_interrupt, data.tree.sites))
    interrupts_text = " and interrupts." if has_interrupts else "; --kernel adds interrupts."
    return Section(
        title=f"Each {word}, the noisiest first",
        columns=[
            Column(word.capitalize(), units.INTEGER),
            _TIME,
            *wall_time.SHARE_COLUMNS,
            Column("%Noise", units.SHARE),
            Column("Migrations", units.INTEGER),
        ],
        name_heading="Host, allowed CPUs",
        rows=[rows[rank] for rank in sorted(rows, key=lambda rank: (-noise[rank], rank))],
        notes=[f"Noise is preempted time{interrupts_text}"],
    )


def sections(request: Request) -> Iterator[Section]:
    if not parts.time_covered(request.summary.data):
        return
    yield wall_time.caveats(request.data)
    for make in (_by_timer, _kernel_events, _by_rank):
        yield make(request).limited(request.limit)
