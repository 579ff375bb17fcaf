"""The daemon, which runs the BPF backend for users without privilege, and its client."""

import os

DEFAULT_SOCKET = "/run/tausample/daemon.sock"
SOCKET_VARIABLE = "TAUSAMPLE_SOCKET"


def socket_path() -> str:
    """Returns the path at which clients look for the daemon."""
    return os.environ.get(SOCKET_VARIABLE) or DEFAULT_SOCKET


def is_offered() -> bool:
    """Returns whether a daemon is meant to be there. It may still not answer."""
    return bool(os.environ.get(SOCKET_VARIABLE)) or os.path.exists(DEFAULT_SOCKET)
