"""Computes for two seconds beneath so many Python frames, each of a function of its own."""

import sys
import time

_LINES_OF_A_FUNCTION = 16


def compute() -> None:
    end = time.thread_time() + 2
    while time.thread_time() < end:
        for number in range(20_000):
            _ = number * number


def main(frames: int) -> None:
    levels = frames - 3  # this function, its module and `compute` are the others
    body = "".join(f"    value_{line} = x + {line}\n" for line in range(_LINES_OF_A_FUNCTION - 1))
    source = "".join(f"def level_{n}(x):\n{body}    level_{n + 1}(x)\n" for n in range(1, levels))
    names = {f"level_{levels}": lambda _: compute()}
    exec(compile(source, __file__, "exec"), names)
    names["level_1"](0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
