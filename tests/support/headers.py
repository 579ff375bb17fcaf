"""Headers for the recordings that tests write themselves."""

from tausample.recording import schema


def header_of(command, *, architecture, measures_waits=False):
    """The header of a BPF collector that sampled `command` at 100 Hz, with ranks from PMI_RANK."""
    return schema.Header(
        host="node",
        started=1.7e9,
        tool_version="0",
        backend="bpf",
        command=[command],
        attached_pid=None,
        period=10**9 // 100,
        probes=[],
        rank_variables=["PMI_RANK"],
        machine={},
        architecture=architecture,
        measures_waits=measures_waits,
    )
