"""TAU's merged profile, tauprofile.xml: one file for all threads, as ParaProf reads it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tausample.columns.tables import Array
from tausample.exporters import files
from tausample.exporters.tau import tau_files, tau_rows
from tausample.exporters.tau.tau_rows import as_xml
from tausample.profile.listings import Listing
from tausample.profile.measurements import Measurements


def _rows(names: list[str], values: Array, ids: dict[str, int]) -> str:
    rows = zip(names, values.tolist(), strict=True)
    return "".join(f"{ids[name]} {tau_rows.numbers(row)}\n" for name, row in rows)


def _statistics(listings: list[Listing], ids: dict[str, int]) -> dict[str, Array]:
    """Returns each row's statistics over all threads, and over those that have the row.

    ParaProf does not work them out by itself.
    """
    shape = len(ids), listings[0].values.shape[1]
    indices = [np.array([ids[name] for name in each.names], np.int64) for each in listings]
    total, squares, counts = np.zeros(shape), np.zeros(shape), np.zeros((len(ids), 1))
    least, most = np.full(shape, np.inf), np.full(shape, -np.inf)
    for rows, listing in zip(indices, listings, strict=True):
        total[rows] += listing.values
        counts[rows] += 1
        least[rows] = np.minimum(least[rows], listing.values)
        most[rows] = np.maximum(most[rows], listing.values)
    mean, mean_of_all = total / counts, total / len(listings)
    for rows, listing in zip(indices, listings, strict=True):
        squares[rows] += (listing.values - mean[rows]) ** 2
    between = counts * (mean - mean_of_all) ** 2 + (len(listings) - counts) * mean_of_all**2
    return {
        "total": total,
        "mean_all": mean_of_all,
        "mean_no_null": mean,
        "stddev_all": np.sqrt((squares + between) / len(listings)),
        "stddev_no_null": np.sqrt(squares / counts),
        "min_no_null": least,
        "max_no_null": most,
    }


def _blocks(data: Measurements) -> Iterator[str]:
    metrics, listings = tau_rows.to_export(data)
    listings = {thread: listing.merged() for thread, listing in listings.items()}
    groups = {n: g for e in listings.values() for n, g in zip(e.names, e.groups, strict=True)}
    timer_ids = {name: id for id, name in enumerate(groups)}
    events = dict.fromkeys(name for each in listings.values() for name in each.event_names)
    event_ids = {name: id for id, name in enumerate(events)}
    metric_ids = " ".join(map(str, range(len(metrics))))
    defined_metrics = "".join(
        f'<metric id="{id}"><name>{as_xml(name)}</name><units>unknown</units></metric>\n'
        for id, name in enumerate(metrics)
    )
    yield f'<profile_xml>\n{tau_files.MERGED_MARK}\n<definitions thread="*">\n{defined_metrics}'
    for name, id in timer_ids.items():
        group = as_xml(groups[name])
        yield f'<event id="{id}"><name>{as_xml(name)}</name><group>{group}</group></event>\n'
    for name, id in event_ids.items():
        yield f'<userevent id="{id}"><name>{as_xml(name)}</name></userevent>\n'
    yield "</definitions>\n</profile_xml>\n"
    pids = dict(zip(data.threads.ids.tolist(), data.threads["pid"].tolist(), strict=True))
    for thread, (node, context, number), metadata in tau_rows.described(data, list(listings)):
        listing, key = listings[thread], f"{node}.{context}.{number}.{pids[thread]}"
        yield (
            f'<profile_xml>\n<thread id="{key}" node="{node}" context="{context}" '
            f'thread="{number}">\n{tau_rows.metadata_xml(metadata)}\n</thread>\n'
            f'<definitions thread="{key}">\n{defined_metrics}</definitions>\n'
            f'<profile thread="{key}">\n'
            f'<interval_data metrics="{metric_ids}">\n'
            f"{_rows(listing.names, listing.values, timer_ids)}</interval_data>\n"
            f"<atomic_data>\n{_rows(listing.event_names, listing.events, event_ids)}"
            "</atomic_data>\n</profile>\n</profile_xml>\n"
        )
    for name, values in _statistics(list(listings.values()), timer_ids).items():
        tag = f"{name}_derivedprofile" if name.startswith(("min", "max")) else "derivedprofile"
        yield (
            f'<profile_xml>\n<derivedentity id="{name}">\n</derivedentity>\n'
            f'<{tag} derivedentity="{name}">\n<derivedinterval_data metrics="{metric_ids}">\n'
            f"{_rows(list(timer_ids), values, timer_ids)}</derivedinterval_data>\n</{tag}>\n"
            "</profile_xml>\n"
        )


def export(data: Measurements, path: Path) -> None:
    """Writes the merged profile. If `path` is a folder, the file gets TAU's name for it."""
    path = path / "tauprofile.xml" if path.is_dir() else path
    files.spare_measurements(path)
    with files.text_file(path) as file:
        file.writelines(_blocks(data))
