"""How long the viewer's page takes to write and to open.

The large profile is synthetic: a real one of LAMMPS on 2 ranks, copied and varied in memory.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from benchmarks import common
from tausample.catalog import messages
from tausample.columns import moments, tables
from tausample.columns.tables import Array, Table
from tausample.exporters.viewer.bins import on_one_axis
from tausample.exporters.viewer.page import page
from tausample.loaders.sources import read_measurements
from tausample.profile import selection
from tausample.profile.measurements import EventName, Measurements
from tausample.profile.threads import ThreadTable

if TYPE_CHECKING:
    from playwright.sync_api import Page

_GRID = (25, 20, 20)
_RANKS_ON_A_HOST = 64
_SLICES = 8  # more would take gigabytes here, and add almost nothing to the page
_ROUNDS = 5
_DRAWN = "main[aria-busy=false]"
_WATCH_FOR_SUMMARY = """requestAnimationFrame(function watch() {
    const note = () => window.readableAt = performance.now();
    if (document.querySelector(".overview")) setTimeout(note);
    else requestAnimationFrame(watch);
})"""


def _with_neighbours(data: Measurements, grid: tuple[int, ...], main_threads: Array) -> Table:
    """Events for what each rank sends to the six around it. Event N is for rank N."""
    ranks = np.arange(len(main_threads)).reshape(grid)
    peers = np.concatenate([np.roll(ranks, s, a).ravel() for a in range(3) for s in (-1, 1)])
    zeros = np.zeros(len(peers), np.int64)
    place = {"thread": np.tile(main_threads, 6), "node": zeros, "slice": zeros}
    sizes = np.random.default_rng(0).uniform(1e4, 3e4, len(peers)).round()
    return place | {"event": peers + len(data.event_names)} | moments.of_values(sizes)


def multiplied(data: Measurements, grid: tuple[int, ...]) -> Measurements:
    """Each copy has all the rows of the real ranks, with every time varied."""
    data = on_one_axis(data, _SLICES)
    data = replace(
        data,
        rows=tables.sum_by(data.rows, ["slice", "thread", "node"]),
        events=moments.merge_by(data.events, ["slice", "thread", "node", "event"]),
    )
    rank_count, real_count = int(np.prod(grid)), len(data.threads.distinct("rank"))
    copies, stride = rank_count // real_count, int(data.threads.ids.max()) + 1

    def copied(table: Table) -> Table:
        many = {name: np.tile(column, copies) for name, column in table.items()}
        many["thread"] += np.repeat(np.arange(copies) * stride, tables.length(table))
        return many

    threads = pd.DataFrame(copied(data.threads.columns | {"thread": data.threads.ids}))
    threads = threads.set_index("thread")
    threads["rank"] += threads.index // stride * real_count
    threads["host"] = [f"node{rank // _RANKS_ON_A_HOST:04}" for rank in threads["rank"]]
    metadata = pd.DataFrame(copied(data.metadata))
    for name, values in {
        "Hostname": threads["host"],
        "MPI Cartesian Coordinates": threads["rank"].map(
            lambda rank: str(tuple(map(int, np.unravel_index(rank, grid))))
        ),
        "CPUs Used List": threads["rank"] % _RANKS_ON_A_HOST,
        **dict.fromkeys(("pid", "tid", "Starting Timestamp"), threads.index.to_series() + 10**6),
    }.items():
        is_named = metadata["name"] == name
        metadata.loc[is_named, "value"] = metadata["thread"][is_named].map(values.astype(str))

    rows = copied(data.rows)
    slowness = 1 + 0.15 * np.sin(np.arange(copies * stride) * 9 / (copies * stride))
    noise = np.random.default_rng(0).lognormal(0, 0.1, tables.length(rows))
    rows["exclusive"] = (rows["exclusive"] * slowness[rows["thread"]] * noise).astype(np.int64)
    is_by_peer = np.array(["peer" in name.type.attributes for name in data.event_names])
    main_threads = threads.index[(threads["number"] == 0) & (threads["process"] == 0)].to_numpy()
    events = [
        copied(tables.take(data.events, ~is_by_peer[data.events["event"]])),
        _with_neighbours(data, grid, main_threads),
    ]
    peers = [EventName(messages.SENT_TO(peer=r), True, False) for r in range(rank_count)]
    return replace(
        data,
        threads=replace(ThreadTable.numbered(dict(threads)), ids=threads.index.to_numpy()),
        metadata={str(name): metadata[name].to_numpy() for name in metadata},
        rows=rows,
        events=tables.concatenate(events),
        event_names=[*data.event_names, *peers],
    )


def _open(tab: "Page", path: Path) -> dict[str, float]:
    """From asking for the file until the summary can be read, and until its chart is drawn."""
    debugger = tab.context.new_cdp_session(tab)
    debugger.send("Performance.enable")
    tab.add_init_script(_WATCH_FOR_SUMMARY)
    tab.goto(path.resolve().as_uri())
    tab.wait_for_selector(_DRAWN)
    drawn, readable = tab.evaluate("[performance.now(), window.readableAt]")
    metrics = debugger.send("Performance.getMetrics")["metrics"]
    cpu = next(each["value"] for each in metrics if each["name"] == "ProcessTime")
    return {"Summary, s": readable / 1e3, "With its chart, s": drawn / 1e3, "CPU s": cpu}


def _slowest_views(tab: "Page") -> str:
    times = {}
    for key in "234567890":
        start = time.perf_counter()
        tab.keyboard.press(key)
        times[tab.locator(_DRAWN).get_attribute("aria-label")] = time.perf_counter() - start
    slowest = sorted(times, key=lambda view: -times[view])[:2]
    return ", ".join(f"{view} {times[view]:.1f}" for view in slowest)


def _in_the_browser(path: Path) -> dict[str, str]:
    from playwright.sync_api import sync_playwright

    rounds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=common.HERE.parent / "tools/offline-chromium"
        )
        for turn in range(_ROUNDS):
            with browser.new_page() as tab:  # in a context of its own, so that nothing is cached
                tab.set_default_timeout(120_000)
                rounds.append(_open(tab, path))
                slowest = _slowest_views(tab) if turn == _ROUNDS - 1 else ""
    spreads = {name: common.spread([each[name] for each in rounds], 2) for name in rounds[0]}
    return spreads | {"Slowest views, s": slowest}


def measure() -> common.Rows:
    common.record(common.profilers(293)["tausample"], common.lammps(1000))
    real = selection.apply(read_measurements(common.OUTPUT), selection.Selection())
    rows, path = [], Path("page.html")
    for name, data in (
        ("LAMMPS, 2 ranks", real),
        (f"synthetic: copied to {np.prod(_GRID):,} ranks", multiplied(real, _GRID)),
    ):
        start = time.perf_counter()
        path.write_text(page(data).html, "utf-8")
        written = {
            "Rows": f"{tables.length(data.rows):,}",
            "Writing, s": f"{time.perf_counter() - start:.1f}",
            "MB": f"{path.stat().st_size / 1e6:.1f}",
        }
        rows.append({"Profile": name} | written | _in_the_browser(path))
    return [list(rows[0]), *(list(row.values()) for row in rows)]
