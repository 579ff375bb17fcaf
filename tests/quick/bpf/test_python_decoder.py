"""Descriptions of code objects are put together from the pieces that BPF sends."""

import itertools

from tausample.bpf import layouts
from tausample.bpf.python import decoder

DESCRIPTION = bytes(range(200))
BOUNDS = (0, 32, 40, 150, 200)


def pieces(key, description=DESCRIPTION):
    return [
        bytes(layouts.EVENT.itemsize)
        + decoder.PIECE.pack(key, start, len(description))
        + description[start:end]
        for start, end in itertools.pairwise(BOUNDS)
    ]


def descriptions_from(records):
    python = decoder.PythonDecoder()
    for record in records:
        python.keep(layouts.EventKind.DESCRIPTION_PIECE, record)
    return python.take().descriptions


def test_two_cpus_may_send_at_once_in_any_order():
    for key, other in ((1, DESCRIPTION), (3, DESCRIPTION[::-1])):
        for turns in itertools.combinations(range(8), 4):
            first, second = iter(pieces(1)), iter(pieces(key, other))
            records = [next(first if turn in turns else second) for turn in range(8)]
            assert set(descriptions_from(records)) == {DESCRIPTION, other}


def test_a_description_that_met_a_full_ring_is_whole_after_the_next_try():
    for sent in range(1, 4):
        assert descriptions_from(pieces(1)[:sent]) == []
        assert descriptions_from(pieces(1)[:sent] + pieces(1)) == [DESCRIPTION]


def test_unfinished_descriptions_do_not_pile_up():
    records = [pieces(key)[0] for key in range(5000)]
    assert descriptions_from(records + pieces(0)[1:] + pieces(4999)[1:]) == [DESCRIPTION]
