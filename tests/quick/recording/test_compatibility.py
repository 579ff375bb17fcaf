"""A recording of each released format version, made once and never changed. See programs/kept.c."""

import json

import pytest
from support import RECORDINGS, Recording, line_of, tausample
from support.trace_readers import READERS

RELEASED_VERSIONS = [1]


@pytest.fixture(scope="module", params=RELEASED_VERSIONS)
def kept(request):
    return Recording(RECORDINGS / str(request.param))


def totals(recording):
    table, events = recording.table, recording.profile.events.query("node < 0")
    own = table.groupby(["rank", "metric", "kind"])["exclusive"].sum()
    found = {" ".join(map(str, key)): amount for key, amount in own.items()}
    timers = table.query("kind == 'timer' and metric == 'TIME'").groupby("function")["inclusive"]
    found |= timers.sum().to_dict()
    found["samples"] = recording.samples.query("metric == 'TIME'")["calls"].sum()
    # Release 0.1.0 did not count a block at a known line in the heap's totals as well.
    events = events[["line" not in attributes for attributes in events["attributes"]]]
    return found | {"events": events["count"].sum(), "sizes": recording.profile.heap["bytes"].sum()}


def test_it_is_whole_and_has_the_totals_that_it_had_when_it_was_made(kept):
    assert kept.info["format_version"] == int(kept.path.name)
    assert kept.info["warnings"] == [
        "No energy is recorded: RAPL is absent here, or only root may read it."
    ]
    then, now = json.loads(kept.path.with_suffix(".json").read_text()), totals(kept)
    assert {name: now[name] for name in then} == pytest.approx(then)


def test_it_has_what_the_program_did(kept):
    calls, profile = kept.calls(metric="TIME"), kept.profile
    assert calls["step", "compute"] == calls["step", "MPI_Sendrecv_replace"] == 10
    assert calls["step", "syscalls:sys_enter_write"] == 10
    assert any(stack[-2:] == ("main", "compute") for stack in kept.stacks)
    events = profile.events.query("node < 0").groupby("name")[["count", "min", "max"]].max()
    assert events.loc["residual"].tolist() == [5, 0.2, 1]
    assert events.loc["Message size sent to all nodes"].tolist() == [5, 96, 96]
    assert events.loc["Bytes Written <file=/dev/null>"].tolist() == [5, 7, 7]
    leaks = profile.heap.query(f"kind == 'leak' and line == {line_of('kept.c', 'malloc(')}")
    assert leaks[leaks["function"] == "main"]["bytes"].tolist() == [5000, 5000]
    assert set(profile.metadata.query("name == 'Case'")["value"]) == {"kept"}


def test_its_timeline_has_each_call_and_message(kept, folder):
    tausample("export", kept.path, "--format", "chrome", "-o", "trace.json")
    read = READERS["chrome"]("trace.json")
    assert sum(span.name == "compute" for span in read.spans) == 10
    assert sorted(sent.tag for sent, _ in read.arrows) == sorted([*range(1, 6)] * 2)
