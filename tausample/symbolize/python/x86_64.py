"""Finds the far jumps in x86-64 code, without decoding it."""

import numpy as np

from tausample.columns.tables import Array

_JUMP, _ESCAPE, _CONDITIONAL_JUMPS = 0xE9, 0x0F, 0x80


def jump_targets(code: bytes, address: int) -> Array:
    """Returns the targets of all jumps with 32-bit distances, and of bytes that look like one."""
    data = np.frombuffer(code, np.uint8)
    is_conditional = (data[:-5] == _ESCAPE) & (data[1:-4] & 0xF0 == _CONDITIONAL_JUMPS)
    operands = np.flatnonzero(is_conditional | (data[1:-4] == _JUMP)) + 2
    distances = data[operands[:, None] + np.arange(4)].view("<i4")[:, 0]
    targets: Array = address + operands + 4 + distances
    return targets
