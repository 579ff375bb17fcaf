"""Commands on a pseudo-terminal."""

import os
import select

# A test run in the background or under nohup would otherwise pass on that it ignores these.
ON_THE_TERMINAL = ("env", "--default-signal=INT,HUP", "setsid", "--ctty")


def read_terminal(fd, until):
    seen = b""
    while until not in seen:
        assert select.select([fd], [], [], 60)[0], seen
        seen += os.read(fd, 4096)
    return seen
