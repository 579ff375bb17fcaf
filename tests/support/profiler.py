"""Makes recordings of real programs."""

from pathlib import Path

from support.commands import TAUSAMPLE, tausample
from support.machine import as_ordinary_user, stolen_seconds
from support.recording import Recording, backend_of
from support.waiting import read_until


class Profiler:
    """Records with one backend: as root for "bpf", and as an ordinary user for "perf"."""

    def __init__(self, backend):
        self.backend = backend
        self.prefix = as_ordinary_user() if backend == "perf" else []
        self._count = 0

    def run(self, *command, options=(), rate=2000, **more):
        self._count += 1
        path = Path(f"{self.backend}{self._count}").resolve()
        arguments = ("-o", path, *(("-F", rate) if rate else ()), *options, "--", *command)
        stolen_before = stolen_seconds()
        result = tausample("run", *arguments, **{"prefix": self.prefix, **more})
        assert "tausample: recorded" in result.stderr and backend_of(path) == self.backend
        return Recording(path, result, stolen_seconds() - stolen_before)

    def attach(self, start, pid, *options):
        """Returns once recording has begun."""
        recorder = start(*self.prefix, *TAUSAMPLE, "record", "--ebs", "--pid", pid, *options)
        read_until(recorder.stderr, "Ctrl-C stops")
        return recorder
