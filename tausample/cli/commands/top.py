"""`tausample top`, a live view of a running job or of a growing recording."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import click

from tausample import interrupts
from tausample.cli.options import common
from tausample.cli.options.targets import chosen_target, target_options

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Signalled(BaseException):
    """One of the ending signals has come. Its argument is the number."""


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Lets the block clean up before a signal ends the process, as Ctrl-C does everywhere."""
    own_pid = os.getpid()

    def die_of(number: int) -> None:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def on_signal(number: int, _: object) -> None:
        if os.getpid() != own_pid:  # a forked helper
            die_of(number)
        for each in _ENDING_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        raise _Signalled(number)

    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, on_signal)
    try:
        yield
    except _Signalled as signalled:
        die_of(signalled.args[0])
    except interrupts.Interrupted:  # it is a usual way to leave, and needs no message
        interrupts.die()


@click.command("top")
@click.argument("recording", required=False, type=click.Path(path_type=Path, readable=False))
@target_options
@click.option(
    "--by",
    type=click.Choice(["function", "line", "rank"]),
    help="Show only that table. A job without ranks has its threads in their place.",
)
@click.option(
    "-d",
    "--interval",
    type=common.Number(0.1),
    default=2,
    show_default=True,
    metavar="SECONDS",
    help="Between frames, and the least that one covers.",
)
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after this many frames.")
@click.option(
    "-n",
    "--limit",
    type=common.Count(),
    default=10,
    show_default=True,
    metavar="N",
    help="Rows in a table of a plain frame, as in a pipe; 0 for all.",
)
@click.option(
    "--backend",
    type=click.Choice(["auto", "bpf", "perf"]),
    default="auto",
    show_default=True,
    help="How to sample processes, as for `record`.",
)
def command(
    recording: Path | None,
    pid: int | None,
    job: int | None,
    cgroup: Path | None,
    by: str | None,
    interval: float,
    frames: int | None,
    limit: int,
    backend: str,
) -> None:
    """Show what a job is doing now, by function and by rank.

    \b
      tausample top --pid $(pgrep -n mpirun)
      tausample top app.tausample
    """
    from tausample.cli.top import feeds

    if [recording, pid, job, cgroup].count(None) != 3:
        raise click.UsageError("Give a RECORDING, or one of --pid, --job and --cgroup.")
    if recording is None:
        opened = feeds.of_processes(chosen_target(pid, job, cgroup), interval, backend)
    elif str(recording).isdecimal() and not recording.exists():
        raise click.UsageError(
            f"{recording} does not exist. For a process, write --pid {recording}."
        )
    else:
        opened = feeds.of_recording(recording, interval)
    with _unwinding_on_signals(), opened as feed:
        from tausample.cli.top import loop
        from tausample.views.top import Layout

        layout = Layout(tables=(f"{by}s",)) if by else Layout()
        loop.run(feed, layout, interval=interval, frames=frames, limit=limit or None)
