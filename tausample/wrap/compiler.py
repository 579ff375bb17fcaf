"""Runs the user's C compiler and its tools."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tausample.errors import TausampleError

_SECONDS = 300


class Compiler:
    """The user's C compiler, CC or else gcc, with the user's flags."""

    def __init__(self, flags: Sequence[str]) -> None:
        try:
            self._program = shlex.split(os.environ.get("CC", "")) or ["gcc"]
        except ValueError as error:
            raise TausampleError(
                f"CC cannot be read: {error}.", "Give a command, or unset it."
            ) from error
        self._flags = flags

    def run(self, *arguments: str | Path) -> tuple[bool, str]:
        return run_tool(*self._program, "-w", *self._flags, *arguments)


def run_tool(*command: str | Path) -> tuple[bool, str]:
    """Runs a command, and returns whether it succeeded and its standard error."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            env=os.environ | {"LC_ALL": "C"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", None) or "it takes too long"
        raise TausampleError(
            f"Cannot run {command[0]}: {cause}.", "Install gcc and binutils, or correct CC."
        ) from error
    return not result.returncode, os.fsdecode(result.stderr)


def first_error(messages: str) -> str:
    """Returns the line of a tool's messages that best says why it failed."""
    lines = [line for line in messages.splitlines() if not line.startswith(".")] or ["no message"]
    return next((line for line in lines if "error" in line), lines[-1]).strip()[:300].rstrip(".")
