"""The scripts that `python_cost` profiles: equal steps of some 20 microseconds, each timed.

    python_steps.py calls|numpy WARM_UP_SECONDS SECONDS FILE

It prints its pid when the warm-up is over, and writes the steps' ends to FILE.
"""

import array
import os
import sys
import time
from collections.abc import Callable

_DEPTH = 12  # of the Python frames above the steps


def _fibonacci(number: int) -> int:
    return number if number < 2 else _fibonacci(number - 1) + _fibonacci(number - 2)


def _numpy_step() -> Callable[[], object]:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy as np

    matrix = np.random.default_rng(0).random((56, 56))
    return lambda: np.sqrt(matrix @ matrix + 1).sum()


def _run(step: Callable[[], object], seconds: float, ends: "array.array[int]", depth: int) -> int:
    """Returns how many steps it has timed."""
    if depth:
        return _run(step, seconds, ends, depth - 1)
    deadline = time.perf_counter_ns() + int(seconds * 1e9)
    for index in range(len(ends)):
        step()
        ends[index] = now = time.perf_counter_ns()
        if now > deadline:
            return index + 1
    return len(ends)


def main(kind: str, warm_up: str, seconds: str, path: str) -> None:
    step = _numpy_step() if kind == "numpy" else lambda: _fibonacci(11)
    ends = array.array("q", [0]) * int(float(seconds) * 400_000)
    _run(step, float(warm_up), ends, _DEPTH)
    print("pid", os.getpid(), flush=True)
    count = _run(step, float(seconds), ends, _DEPTH)
    with open(path, "wb") as file:
        ends[:count].tofile(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
