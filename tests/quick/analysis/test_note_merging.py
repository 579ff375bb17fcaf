"""The notes of a recording's nodes merge by their codes and values."""

from pathlib import Path

from tausample.catalog import caveats
from tausample.loaders.summary.note_merging import merged
from tausample.recording.reader import CollectorFile


def merged_over_nodes(by_node):
    files = [CollectorFile(Path(f"node{index}.tsr")) for index in range(len(by_node))]
    return list(merged(files, by_node))


def test_many_notes_that_differ_in_numbers_become_the_first_nodes():
    (note,) = merged_over_nodes([[caveats.CONTEXT_UNKNOWN(count=count)] for count in range(7, 12)])
    assert note.code == caveats.CONTEXT_UNKNOWN.code
    assert note.values == {"count": 7, "merged": {"host": "node0.tsr", "other_nodes": 4}}
    assert note.text.endswith(": 7. (On node0.tsr; the like on 4 more nodes.)")


def test_a_few_alike_notes_all_stay_and_equal_ones_come_once():
    notes = [caveats.CONTEXT_UNKNOWN(count=count) for count in (1, 2, 3)]
    assert merged_over_nodes([[note] for note in notes * 5]) == notes


def test_digits_in_a_name_keep_notes_apart():
    notes = [caveats.SCALED_COUNTERS(names=[f"PAPI_L{level}_DCM"]) for level in range(1, 6)]
    assert merged_over_nodes([[note] for note in notes]) == notes
