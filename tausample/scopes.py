"""The functions, inlined calls and loops at an address, as symbolization finds them."""

from typing import NamedTuple

KINDS = ("function", "inlined", "loop")


class Scope(NamedTuple):
    """One level around an address. A list of them begins with a function and goes inwards."""

    kind: str
    function: str | None
    file: str | None
    line: int  # of the address or of the next inlined call; for a loop, of its head
    address: int | None = None  # where a function or loop with no name or line starts
