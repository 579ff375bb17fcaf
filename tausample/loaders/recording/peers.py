"""Renumbers the peers in events from ranks in their worlds to ranks in the recording."""

import numpy as np

from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.loaders.recording.numbering import Numbering
from tausample.profile.measurements import EventName


def renumbered(
    events: Table, names: list[EventName], worlds: Array, ranks: Numbering
) -> tuple[Table, list[EventName]]:
    """Returns the events and their names, with the attribute `peer` numbered on through the worlds.

    `worlds` has each thread's world. A row whose peer cannot be numbered is dropped; its messages
    remain in the events for all peers together, and so count as outside the matrix.
    """
    has_other_jobs = any("job" in name.type.attributes for name in names)
    if not tables.length(events) or (len(ranks.worlds) < 2 and not has_other_jobs):
        return events, names
    indices: dict[EventName, int] = {}

    def index_of(event: int, world: int) -> int:
        if (found := ranks.event_in_recording(names[event].type, world)) is None:
            return -1
        return indices.setdefault(names[event]._replace(type=found), len(indices))

    keys = {"event": events["event"], "world": worlds[events["thread"]]}
    group, examples = tables.groups(keys, list(keys))
    found = map(index_of, keys["event"][examples].tolist(), keys["world"][examples].tolist())
    events = events | {"event": np.array(list(found), np.int64)[group]}
    return tables.take(events, events["event"] >= 0), list(indices)
