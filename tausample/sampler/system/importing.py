"""Makes importing many modules cheaper, since that is most of a short command's time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def many_modules() -> Iterator[None]:
    """Pauses Python's garbage collector, and exempts all that is alive at the end from it for good.

    Modules hold no garbage, but making them starts many searches for some.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
