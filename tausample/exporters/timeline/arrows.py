"""Pairs a timeline's sends with its receives."""

from dataclasses import dataclass, field

import numpy as np

from tausample.catalog import timelines as notes
from tausample.catalog.notes import Note
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile.timeline import Timeline, Transfer

UNKNOWN = -1
Channel = tuple[int, int, int, int]  # sender, receiver, tag and communicator
_KEYS = ["sender", "receiver", "tag", "communicator"]


@dataclass
class Arrows:
    """The pairs of sends and receives, every peer that was named, and what stayed unpaired."""

    # For each thread with messages, a number that the two ends of one share; 0 for no arrow.
    numbers: dict[int, Array] = field(default_factory=dict)
    peers: set[int] = field(default_factory=set)
    warnings: list[Note] = field(default_factory=list)

    def of(self, thread: int) -> Array:
        """Returns the arrow's number for each of a thread's messages."""
        return self.numbers.get(thread, np.zeros(0, np.int64))


def _ends(messages: Table, rank: int, channels: dict[Channel, int]) -> Table:
    """Returns the time, kind and channel of a rank's messages. New channels join `channels`."""
    is_send, peers = messages["kind"] == Transfer.SEND, messages["peer"]
    keys = {"sender": np.where(is_send, rank, peers), "receiver": np.where(is_send, peers, rank)}
    keys |= {name: messages[name] for name in _KEYS[2:]}
    group, examples = tables.groups(keys, _KEYS)
    distinct = zip(*(keys[name][examples].tolist() for name in _KEYS), strict=True)
    numbers = [channels.setdefault(channel, len(channels)) for channel in distinct]
    channel = np.array(numbers, np.int32)[group]
    return {"time": messages["time"], "kind": messages["kind"].astype(np.int8), "channel": channel}


def _sure_until(ends: Table, receives: Array, channels: dict[Channel, int]) -> Array:
    """Returns, by channel, when a receive of unknown sender or tag may first have taken from it."""
    firsts = np.full(len(channels) + 1, np.iinfo(np.int64).max)
    np.minimum.at(firsts, ends["channel"][receives], ends["time"][receives])
    vague = [
        [
            channels.get((source, receiver, label, communicator), len(channels))
            for source, label in ((UNKNOWN, tag), (sender, UNKNOWN), (UNKNOWN, UNKNOWN))
        ]
        for sender, receiver, tag, communicator in channels
    ]
    limits: Array = firsts[vague].min(axis=1)
    return limits


def _pairs(ends: Table, channels: dict[Channel, int]) -> tuple[Array, Array]:
    """Returns the rows of the sends that can be paired, and the row of each one's receive."""
    order = np.lexsort((ends["time"], ends["channel"]))
    sends, receives = (order[ends["kind"][order] == k] for k in (Transfer.SEND, Transfer.RECEIVE))
    numbers, channel = np.arange(len(channels) + 1), ends["channel"][receives]
    first_send = ends["channel"][sends].searchsorted(numbers)
    in_channel = np.arange(len(receives)) - channel.searchsorted(numbers)[channel]
    positions = first_send[channel] + in_channel
    is_paired = positions < first_send[channel + 1]
    is_paired &= ends["time"][receives] < _sure_until(ends, receives, channels)[channel]
    return sends[positions[is_paired]], receives[is_paired]


def match(timeline: Timeline, may_go_back: bool = False) -> Arrows:
    """Pairs the nth send of each channel with its nth receive.

    `may_go_back` keeps the arrows of messages that seem to arrive before they were sent.
    """
    arrows, channels, parts = Arrows(), dict[Channel, int](), dict[int, Table]()
    threads = timeline.profile.threads
    ranks = dict(zip(threads.ids.tolist(), threads["rank"].tolist(), strict=True))
    for thread in timeline.traced if timeline.has_messages else ():
        if tables.length(messages := timeline.track(thread).messages):
            parts[thread] = _ends(messages, ranks[thread], channels)
            arrows.peers |= set(np.unique(messages["peer"]).tolist()) - {UNKNOWN}
    if not parts:
        return arrows
    sizes = {thread: tables.length(part) for thread, part in parts.items()}
    ends = tables.drained(list(parts.values()))
    sends, receives = _pairs(ends, channels)
    if alone := int((ends["kind"] <= Transfer.RECEIVE).sum()) - 2 * len(sends):
        arrows.warnings.append(notes.UNPAIRED(count=alone))
    is_forward = may_go_back | (ends["time"][receives] > ends["time"][sends])
    if backward := int((~is_forward).sum()):
        arrows.warnings.append(notes.BACKWARD(count=backward))
    numbers = np.zeros(tables.length(ends), np.int64)
    numbers[sends[is_forward]] = numbers[receives[is_forward]] = np.arange(is_forward.sum()) + 1
    cuts = np.cumsum(list(sizes.values()))[:-1]
    arrows.numbers = dict(zip(sizes, np.split(numbers, cuts), strict=True))
    return arrows
