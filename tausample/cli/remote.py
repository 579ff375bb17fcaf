"""Where a rank on another node comes to, when `tausample run` is in front of its launcher."""

import os
from pathlib import Path

from tausample.cli.console import Console
from tausample.sampler import program
from tausample.sampler.cluster import joining


def main(invitation: str, running: str, name: str, *arguments: str) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in main.py
    try:
        joining.accept_invitation(Path(invitation), running, name, arguments, Console())
    finally:  # the caller starts the program without us
        os.environ.clear()
        os.environb.update(program.original_environment())
