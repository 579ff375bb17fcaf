"""The entry point of a rank on another node, when `tausample run` is in front of its launcher."""

import os
import signal
from pathlib import Path

from tausample.cli.output.console import Console
from tausample.sampler.session import rank_start
from tausample.sampler.system import inherited


def main(launcher_file: str, running: str, name: str, *arguments: str) -> None:
    """Executes the rank's program again, recorded if that can be done.

    The arguments are those of `rank_start.run_from_launcher`.
    """
    state = inherited.state()
    state.stop_timers()
    inherited.reserve_closed_streams()
    state.restore_signals()  # so that Ctrl-C ends this process as it would the program
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in main.py
    try:
        rank_start.run_from_launcher(Path(launcher_file), running, name, arguments, Console())
    except Exception as error:
        Console().say(f"not recording on {os.uname().nodename}: {error}")
    state.execute(running, arguments, state.environment)
