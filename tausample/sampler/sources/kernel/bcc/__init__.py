"""--bcc: the user's own probe, compiled and held by the distribution's BCC in another process."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tausample.bpf import layouts
from tausample.errors import TausampleError
from tausample.linux import distribution
from tausample.sampler.settings.text_files import read_text

MAX_EVENTS = 1024
_HERE = Path(__file__).parent
# A call with its name, or else a comment or string, which may mention one.
_CALL = re.compile(
    r'\btau_event\s*\(\s*(?:"((?:[^"\\\n]|\\.)*)"\s*,)?|//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"',
    re.DOTALL,
)


def _python_with_bcc() -> str | None:
    """Returns a Python that has BCC, which is not on PyPI and so not in virtual environments."""
    candidates = (
        sys.executable,
        "/usr/bin/python3",
        "/usr/libexec/platform-python",
        shutil.which("python3"),
    )
    for python in dict.fromkeys(filter(None, candidates)):
        with contextlib.suppress(OSError):
            check = [python, "-I", "-c", "from bcc import BPF"]
            if subprocess.run(check, capture_output=True).returncode == 0:
                return python
    return None


def is_available() -> bool:
    """Returns whether this machine has BCC and the kernel's headers."""
    headers = (f"/lib/modules/{os.uname().release}/build", "/sys/kernel/kheaders.tar.xz")
    has_headers = "BCC_KERNEL_SOURCE" in os.environ or any(map(os.path.exists, headers))
    return has_headers and _python_with_bcc() is not None


class BccProbe:
    """A program in BCC's C, whose calls of `tau_event` arrive as markers. `events` names them."""

    def __init__(self, path: Path) -> None:
        if os.geteuid():
            raise TausampleError(
                "--bcc runs code in the kernel, so it is for root only.", "Use sudo."
            )
        self._path = path
        self._holder: Any = None
        self.events: list[str] = []
        self._source = _CALL.sub(self._numbered, read_text(path, "BCC program"))
        if not 0 < len(self.events) <= MAX_EVENTS:
            raise TausampleError(
                f"{path} has {len(self.events):,} events; it needs 1 to {MAX_EVENTS:,}.",
                'Call tau_event("name", value) in a probe.',
            )
        if (python := _python_with_bcc()) is None:
            raise TausampleError(
                "--bcc needs BCC, which no Python here has.",
                f"Install {distribution.current().package('bcc')}; not PyPI's bcc.",
            )
        self._python = python

    def _numbered(self, match: re.Match[str]) -> str:
        """Returns a match of _CALL with the event's name replaced by its marker's number."""
        if not match[0].startswith("tau_event"):
            return match[0]
        if match[1] is None:
            line = match.string.count("\n", 0, match.start()) + 1
            raise TausampleError(
                f"{self._path}:{line}: the name in tau_event is not a string literal.",
                'Write tau_event("name", value).',
            )
        name = re.sub(r'\\(["\\])', r"\1", match[1])
        if name not in self.events:
            self.events.append(name)
        number = layouts.KernelClass.BCC << layouts.CLASS_SHIFT | self.events.index(name)
        return f"tausample_event({number:#x}," + "\n" * match[0].count("\n")

    def start(self, maps: Mapping[str, int]) -> None:
        """Compiles and attaches the program. `maps` has descriptors, by prelude.txt's names."""
        # BCC takes low numbers in a program for its own tables.
        fds = {name: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 900) for name, fd in maps.items()}
        numbers = fds | layouts.SITE_PROBE_OFFSETS
        prelude = "".join(f"#define TS_{name.upper()} {value}\n" for name, value in numbers.items())
        origin = f"#line 1 {json.dumps(str(self._path))}\n"
        pipes: Any = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        command = [self._python, "-I", str(_HERE / "hold.py")]
        holder = subprocess.Popen(
            command, pass_fds=list(fds.values()), start_new_session=True, **pipes
        )
        assert holder.stdin and holder.stdout
        self._holder = holder
        for fd in fds.values():
            os.close(fd)
        text = prelude + (_HERE / "prelude.txt").read_text() + origin + self._source
        with contextlib.suppress(BrokenPipeError):
            holder.stdin.write(json.dumps(text).encode() + b"\n")
            holder.stdin.flush()
        *said, last = holder.stdout.read().decode(errors="replace").splitlines() or [""]
        if last != "attached":
            holder.kill()
            errors = [line.strip() for line in said if re.search("error|Unable|Failed", line)]
            needs_headers = any("kernel headers" in line or "/build" in line for line in said)
            raise TausampleError(
                f"BCC could not load {self._path}: {' '.join(errors[:3]) or last}",
                "Install this kernel's headers." if needs_headers else "Mend the program.",
            )

    def close(self) -> None:
        """Ends the process that holds the program. It also ends if we die, as its input closes."""
        if self._holder:
            self._holder.stdin.close()
            self._holder.wait()
