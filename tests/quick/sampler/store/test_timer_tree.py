"""The timer tree, on rows that reach it in an awkward order."""

from unittest import mock

from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.sampler.store.late_slices import MOMENT
from tausample.sampler.store.timer_tree import TimerTree

CONTEXT_HASH = 0xABCDEF


def contexts_in_next_slice(tree, *context_hashes, is_last=False):
    """Adds one sample for each hash, and returns the contexts of the slice's samples."""
    columns = schema.SAMPLES | MOMENT
    rows = [tuple(each if name == "context" else 1 for name in columns) for each in context_hashes]
    piece = tree.slice_of(
        start=0,
        end=1,
        samples=schema.table_of(columns, rows),
        waits=schema.table_of(schema.WAITS | MOMENT, []),
        is_last=is_last,
    )
    return piece.samples["context"].tolist()


def new_tree():
    return TimerTree(mock.create_autospec(Writer, instance=True), counter_count=0)


def test_a_sample_waits_for_a_timer_that_is_read_after_it():
    tree = new_tree()
    assert contexts_in_next_slice(tree, CONTEXT_HASH, schema.ROOT_CONTEXT) == [schema.ROOT_CONTEXT]
    timer = tree.new_timer("solve", group=schema.TimerGroup.MANUAL, provider=schema.Provider.API)
    tree.define(CONTEXT_HASH, schema.ROOT_CONTEXT, timer.id, call_site=0)
    assert contexts_in_next_slice(tree) == [tree.id_of(CONTEXT_HASH)] != [schema.UNKNOWN_CONTEXT]


def test_a_sample_whose_timer_never_comes_is_kept_as_unknown():
    tree, unknown = new_tree(), [schema.UNKNOWN_CONTEXT]
    assert contexts_in_next_slice(tree, CONTEXT_HASH) == []
    assert contexts_in_next_slice(tree) == unknown
    assert contexts_in_next_slice(tree, CONTEXT_HASH, is_last=True) == unknown
