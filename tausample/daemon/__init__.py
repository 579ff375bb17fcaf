"""The privileged core behind a Unix socket: the service, and its client."""

import os

DEFAULT_SOCKET = "/run/tausample/daemon.sock"
SOCKET_VARIABLE = "TAUSAMPLE_SOCKET"


def socket_path() -> str:
    return os.environ.get(SOCKET_VARIABLE) or DEFAULT_SOCKET


def is_offered() -> bool:
    return bool(os.environ.get(SOCKET_VARIABLE)) or os.path.exists(DEFAULT_SOCKET)
