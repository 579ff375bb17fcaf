"""The figures of `--io` in a recording, and the truth that they are compared with."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path


def by_file(recording, event, timer=None):
    """Sums, with this folder's files under their short names, and without the system's."""
    sums = Counter()
    for row in recording.profile.events.itertuples():
        match = re.fullmatch(rf"{re.escape(event)} <file=(.*)>", row.name, re.DOTALL)
        under = recording.ancestry(row.node)[-1].function if row.node >= 0 else None
        if match and under == timer and not match[1].startswith(("/usr/", "/etc/")):
            sums[match[1].removeprefix(f"{os.getcwd()}/")] += round(row.count * row.mean)
    return sums


def sizes(*names):
    return {str(name): os.path.getsize(name) for name in names}


def unprofiled_totals(*command):
    """Runs a command, and returns the kernel's count of the bytes that it read and wrote."""
    with subprocess.Popen(list(map(str, command))) as process:
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        lines = Path(f"/proc/{process.pid}/io").read_text().splitlines()
    return tuple(int(line.split()[1]) for line in lines[:2])
