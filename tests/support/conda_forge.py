"""Makes environments of conda-forge's packages, for the tests in system/conda."""

import fcntl
import subprocess


def create_environment(place, *packages):
    """Any user may read it. One is made at a time, because they share a cache of packages."""
    create = ("micromamba", "create", "--quiet", "--yes", "--prefix", place)
    channel = ("--override-channels", "--channel", "conda-forge")
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([*create, *channel, *packages], check=True, umask=0o022)
