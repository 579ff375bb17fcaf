"""Asks the dynamic loader which libraries a program links."""

import os
import re
import subprocess

from tausample.sampler.system.user import calling_user

_LOADER = "/lib64/ld-linux-x86-64.so.2"


def libraries_of(program: str) -> list[str]:
    """Returns their paths. The loader lists them, and runs none."""
    user = calling_user()
    try:
        listing = subprocess.run(
            [_LOADER, "--list", program],
            capture_output=True,
            timeout=10,
            preexec_fn=user.become if user else None,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return list(map(os.fsdecode, re.findall(rb"=> (/.*) \(0x", listing)))
