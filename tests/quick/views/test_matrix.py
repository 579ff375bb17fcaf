"""What the matrix view says beside its grid. Each rank of the stored ring sends 4 messages."""

from dataclasses import replace

import pytest
from support import RECORDINGS

from tausample.catalog import messages
from tausample.loaders.sources import read_measurements
from tausample.profile import selection
from tausample.text.ranges import Ranges
from tausample.views import matrix
from tausample.views.request import Request


@pytest.fixture(scope="module")
def ring():
    return selection.apply(read_measurements(RECORDINGS / "version1/mpi"), selection.Selection())


def report(data):
    return "\n".join(matrix.lines(Request(data=data)))


def test_messages_with_no_known_receiver_are_counted(ring):
    assert "Not in the matrix" not in report(ring)
    names = [
        name._replace(type=messages.SENT_TO(peer=-1))
        if name.type == messages.SENT_TO(peer=1)
        else name
        for name in ring.event_names
    ]
    text = report(replace(ring, event_names=names))
    assert "Not in the matrix: 4 messages with " in text and "-> 1" not in text


def test_the_grid_has_only_the_selected_ranks_and_their_peers(ring):
    chosen = selection.apply(ring, selection.Selection(ranks=Ranges("1")))
    grid = report(chosen).partition("Messages from")[2].splitlines()[1:4]
    assert [line.split() for line in grid] == [["1", "2"], ["1", ".", "4"], ["2", ".", "."]]


def test_several_worlds_are_listed_with_their_ranks(ring):
    assert "World" not in report(ring)
    threads = replace(
        ring.threads, columns=ring.threads.columns | {"world": ring.threads["rank"] // 2}
    )
    assert "World 0: 0-1\n  World 1: 2\n" in report(replace(ring, threads=threads))
