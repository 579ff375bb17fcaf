"""The errors from opening a backend that decide how the collector falls back to another."""

from typing import Any

from tausample.catalog import backends
from tausample.errors import TausampleError


class UnavailableError(TausampleError):
    """Something that was asked for cannot be measured here, and no other backend could do it."""


class NotServedError(TausampleError):
    """The daemon's policy leaves this user out, so the perf backend is their usual one."""


class ProtocolMismatchError(TausampleError):
    """The daemon speaks another protocol. `values` are those of `backends.protocol_mismatch`."""

    def __init__(self, **values: Any) -> None:
        super().__init__(*backends.protocol_mismatch(**values))
        self.values = values
