"""Event types and notes: their names, their words, and what a file can do to them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tausample.catalog import events, heap, io, messages, notes, version1
from tausample.catalog.notes import Note
from tausample.catalog.synthetic import SYNTHETIC


@pytest.mark.parametrize(
    "name, type",
    [
        ("Bytes Read", io.BYTES(direction="read")),
        ("Bytes Written <file=a> {b}\n>", io.BYTES(direction="write", file="a> {b}\n")),
        ("Write Bandwidth (MB/s) <file=>", io.BANDWIDTH(direction="write", file="")),
        ("MPI-IO Bytes Read", messages.FILE_BYTES(direction="read")),
        ("Message size sent to node 12", messages.SENT_TO(peer=12)),
        ("Time waiting for node 0 (us)", messages.WAITED_FOR(peer=0)),
        ("Message size for all-reduce", messages.COLLECTIVE(operation="all-reduce")),
        ("Heap Memory Used (KB) at Exit", heap.AT_EXIT()),
        ("Message size sent to node 012", events.named("Message size sent to node 012")),
        ("Bytes Read twice", events.named("Bytes Read twice")),
        ("", events.named("")),
    ],
)
def test_a_type_and_taus_name_for_it_give_each_other(name, type):
    assert type.name == name and events.parse(name) == type
    assert hash(events.parse(name)) == hash(type)


def test_a_programs_own_event_keeps_its_kind_whatever_it_is_called():
    own = events.named("Bytes Read")
    assert own.name == "Bytes Read" and not own.is_a(io.BYTES)


def test_a_type_with_no_form_shows_all_that_it_has():
    assert events.EventType("gpu.copy", "bytes", {"to": 1}).name == "gpu.copy <to=1>"
    assert messages.SENT_TO(peer="x").name == "message.sent_to <peer=x>"


def test_a_note_is_worded_by_a_process_that_has_imported_no_topic():
    script = "from tausample.catalog.notes import Note; import sys\n"
    script += "print(Note('loss.samples_lost', {'count': 1200}), 'numpy' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "Samples lost to full buffers: 1,200. Use a lower -F. False\n"


@pytest.mark.parametrize(
    "note, text",
    [
        (Note("later.kind", {"a": 1}), 'Note later.kind: {"a": 1}'),
        (Note("loss.samples_lost"), "Note loss.samples_lost: {}"),
        (Note("loss.samples_lost", {"count": "x"}), 'Note loss.samples_lost: {"count": "x"}'),
    ],
)
def test_a_note_that_cannot_be_worded_is_still_shown(note, text):
    assert note.text == text and note.severity == "warning"


def test_a_note_equals_its_stored_copy():
    note = SYNTHETIC(ranks=np.int64(4), real_ranks=2).with_values(where=(Path("a"), "b"))
    stored = Note("recording.synthetic", {"where": ["a", "b"], "real_ranks": 2, "ranks": 4})
    assert len({note, stored}) == 1


def test_notes_are_alike_if_only_numbers_and_hosts_differ():
    assert SYNTHETIC(ranks=4, host="a").key == SYNTHETIC(ranks=5.5, host="b").key
    assert SYNTHETIC(ranks=4, path="a").key != SYNTHETIC(ranks=4, path="b").key
    first, second = (version1.sentence(f"{n} left on {h}.", h) for n, h in ((2, "a"), (30, "b")))
    assert first.key == second.key != version1.sentence("2 lost on a.", "a").key


def test_only_counters_that_are_losses_and_not_zero_give_notes():
    found = notes.of_losses({"waits_lost": 3, "samples_lost": 0, "cpu_time": 9})
    assert list(found) == [Note("loss.waits_lost", {"count": 3})]
