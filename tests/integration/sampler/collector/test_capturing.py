"""`make update-captures` still fits the session and the backends."""

import pytest
from support import Recording
from support.replay import capturing, session


@pytest.mark.parametrize("backend", ["bpf", "perf"])
def test_a_new_capture_can_be_replayed(has_bpf, tmp_path, backend):
    captured = capturing.make(backend)
    with session.replaying(captured, tmp_path) as replay:
        replay.keep_up()
        replay.finish()
    recording = Recording(replay.path)
    assert recording.info["backend"] == backend and recording.info["threads"] == 3
    assert recording.stacks["_start", "main", "solve", "step", "heavy"]
    if backend == "bpf":
        assert recording.calls()["solve", "step"] == captured.ledger["step.calls"]
