"""A device stream, generated code and another architecture, from the writer to the exports."""

import pandas as pd
import pytest
from support import TauProfile, tausample
from support.headers import header_of

import tausample as library
from tausample.catalog.events import named
from tausample.recording import reader, schema, writer
from tausample.scopes import Scope

SECOND = 10**9
THREAD, STREAM = 1, 2
KERNEL_CONTEXT = 3
COPIES = "Bytes copied from Host to Device"


def write(path, *, has_stream):
    """One rank computes for 2 s in generated code. Its stream is busy for 1.5 s of those."""
    header = header_of("app", architecture="aarch64", measures_waits=True)
    path.mkdir()
    file = writer.Writer(path / "node.tsr", header)
    file.define(schema.Process(1, 10, None, 0, ["app"], "/app", rank=0, rank_variable="PMI_RANK"))
    file.define(schema.Location(THREAD, 1, 10, "app", 0, 2 * SECOND, cpu_time=2 * SECOND))
    file.define(schema.Module(1, schema.ModuleKind.GENERATED, "[generated code]"))
    file.add_row("frames", (1, 1, 0x1000, 0, schema.FrameKind.GENERATED))
    file.add_row("stacks", (1, 0, 1))
    samples = [(THREAD, schema.ROOT_CONTEXT, 1, schema.End.ROOT, 0, 200, 2 * SECOND)]
    timers, events = [], []
    if has_stream:
        kind = schema.LocationKind.STREAM
        file.define(schema.Location(STREAM, 1, 7, "stream 7", 0, 2 * SECOND, kind=kind, device=0))
        file.define(schema.Timer(1, "saxpy", schema.TimerGroup.MANUAL, 0, schema.Provider.API))
        file.define(schema.Event.of(1, named(COPIES, unit="bytes"), has_context=False))
        file.add_row("contexts", (KERNEL_CONTEXT, schema.ROOT_CONTEXT, 1))
        timers.append((STREAM, KERNEL_CONTEXT, 30, 3 * SECOND // 2))
        events.append((STREAM, schema.ROOT_CONTEXT, 1, 2, 8192, 0, 4096, 4096))
    file.write_slice(
        schema.Slice(
            start=0,
            end=2 * SECOND,
            samples=schema.table_of(schema.SAMPLES, samples),
            timers=schema.table_of(schema.TIMER_TOTALS, timers),
            events=schema.table_of(schema.EVENTS, events),
        )
    )
    file.write_names({1: [Scope("function", "jitted", None, 0)]}, {})
    file.write_status(schema.Status(ended="the program ended", exit_status=0))
    file.close()
    return path


@pytest.fixture
def recording(tmp_path):
    return write(tmp_path / "with", has_stream=True)


def test_the_reader_keeps_the_kinds(recording):
    (file,) = reader.read(recording)
    assert (list(file.threads), list(file.streams)) == ([THREAD], [STREAM])
    assert (file.streams[STREAM].tid, file.streams[STREAM].device) == (7, 0)
    assert file.frames[1][-1] == schema.FrameKind.GENERATED


@pytest.mark.parametrize("format", [None, "tau", "tau-merged"])
def test_the_profile_has_the_streams_calls_and_only_the_threads_time(recording, tmp_path, format):
    source = tmp_path / "export" if format else recording
    if format:
        tausample("export", recording, "--format", format, "-o", source)
    profile = library.load(source)
    assert profile.threads[["rank", "number", "location"]].to_numpy().tolist() == [
        [0, 0, "thread"],
        [0, 1, "stream"],
    ]
    rows = profile.values.join(profile.nodes, on="node").join(profile.threads, on="thread")
    assert rows.query("node == 0")["inclusive"].sum() == 2
    columns = ["location", "calls", "inclusive"]
    assert rows.query("function == 'saxpy'")[columns].to_numpy().tolist() == [["stream", 30, 0]]
    assert rows.query("function == 'jitted'")[columns].to_numpy().tolist() == [["thread", 200, 2]]
    copies = profile.events[["thread", "name", "count", "mean"]]
    assert copies.to_numpy().tolist() == [[1, COPIES, 2, 4096]]
    assert set(profile.metadata.query("name == 'OS Machine'")["value"]) == {"aarch64"}


def test_a_stream_changes_none_of_the_ranks_figures(recording, tmp_path):
    plain = write(tmp_path / "without", has_stream=False)
    assert library.load(recording).summary == library.load(plain).summary
    for arguments in (("report", "--view", "time"), ("export", "--format", "folded", "-o", "-")):
        command, *options = arguments
        texts = [tausample(command, each, *options).stdout for each in (recording, plain)]
        assert texts[0].replace(str(recording), str(plain)) == texts[1] != ""


def test_other_tools_see_the_stream_and_the_generated_frame(recording, tmp_path):
    tausample("export", recording, "--format", "tau", "-o", tmp_path / "tau")
    thread, stream = (TauProfile(tmp_path / f"tau/profile.0.0.{number}") for number in (0, 1))
    assert thread.values[".TAU application"][3] == 2_000_000
    assert any(name.startswith("[SAMPLE] jitted") for name in thread.values)
    assert stream.values["saxpy"] == [30, 0, 0, 0] and stream.events[COPIES][:2] == [2, 4096]
    tausample("export", recording, "--format", "csv", "-o", tmp_path / "rows.csv")
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert rows.query("kind == 'timer'")["exclusive"].sum() == 2
    assert rows.query("function == 'saxpy'")["calls"].tolist() == [30]
