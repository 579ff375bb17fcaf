"""A client and a daemon that speak different protocols tell the user which tausample to run."""

import sys

import pytest
from support import ROOT, tausample
from support.daemons import Daemon, RefusedError

from tausample import __version__
from tausample.catalog import backends
from tausample.daemon import protocol
from tausample.recording import reader

NEWER = "protocol.VERSION += 1; greeting.__version__ = '9.9'"
# The greeting of protocol 1, which names neither the daemon's version nor its path.
UNIDENTIFIED = "greeting.of_this_daemon = lambda: {'value': {'versions': [1]}, 'refusal': None}"


@pytest.fixture
def other_daemon(has_bpf, folder):
    """Starts a daemon from another installation, in `other/`, that differs by one statement."""
    started = []

    def start(change):
        script = folder / "other/_tausample"
        script.parent.mkdir()
        script.write_text(
            f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
            f"from tausample.daemon import greeting, protocol; {change}\n"
            "from tausample.__main__ import main; sys.exit(main())\n"
        )
        started.append(Daemon(folder, command=[sys.executable, script]))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.mark.parametrize(
    ("change", "its_protocol", "its_version"),
    [(NEWER, protocol.VERSION + 1, "9.9"), (UNIDENTIFIED, None, None)],
    ids=["newer", "unidentified"],
)
def test_the_client_names_the_daemons_tausample_and_falls_back(
    other_daemon, folder, change, its_protocol, its_version
):
    user, its_command = other_daemon(change).user(), str(folder / "other/tausample")
    result = tausample("run", "-o", "out", "--", "true", prefix=user)
    (file,) = reader.read("out")
    assert file.header.backend == "perf" and its_command in result.stderr
    assert file.status.advice == backends.DAEMON_MISMATCH(
        affected=[],
        client_protocol=protocol.VERSION,
        daemon_protocol=its_protocol,
        daemon_version=its_version,
        daemon_command=its_command,
    )
    refusal = tausample("run", "--kernel", "--", "true", prefix=user, status=125).stderr
    assert "--kernel needs the bpf backend" in refusal and its_command in refusal
    assert its_command in tausample("status", prefix=user, status=2).stderr


def test_a_client_that_takes_the_greeting_for_a_reply_gets_a_refusal(connect):
    with pytest.raises(RefusedError, match=f"speaks protocol {protocol.VERSION}"):
        (client := connect()).reply()
    hint = protocol.decode(client.heard[-1], protocol.Reply).refusal.cure
    assert f"{sys.executable} -m tausample (version {__version__})" in hint
