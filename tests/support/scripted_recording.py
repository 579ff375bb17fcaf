"""Writes a recording slice by slice, from stacks that a test spells out."""

import os
import re
import socket
from pathlib import Path

from tausample.catalog import estimates
from tausample.recording import schema
from tausample.recording.writer import Writer
from tausample.scopes import Scope

MS = 10**6
START_UP = "_start libc.so.6!__libc_start_main libc.so.6!__libc_start_call_main"


class ScriptedRecording:
    """One collector's file, with a thread for each rank. Times are milliseconds.

    A stack is frames between spaces, each as in `solve:12` or `libm.so.6!exp`. Unless it begins
    with `clone3`, the C library's start-up frames go before it. Timers are a path of names; one
    that ends in `@FRAME` has that call site, and `MPI_` and `f=` begin those of MPI and functions.

    A frame of Python is as in `app.py!solve:12`, or `<frozen+os>!walk:3` with `+` for a space. One
    that begins with `~` is an estimate.
    """

    def __init__(self, folder, ranks=(0,), host=None, first_pid=100, executable="/home/u/app"):
        self._executable = executable
        Path(folder).mkdir(exist_ok=True)
        header = schema.Header(
            host=host or socket.gethostname(),
            started=1.7e9,
            tool_version="0",
            backend="bpf",
            command=["app"],
            attached_pid=None,
            period=MS,
            probes=[],
            rank_variables=["PMI_RANK"],
            machine={},
            measures_waits=True,
        )
        self.writer = Writer(Path(folder, f"{host or 'node'}.tsr"), header)
        self._threads = {rank: number for number, rank in enumerate(ranks, 1)}
        for rank, number in self._threads.items():
            process = schema.Process(number, first_pid + rank, None, 0, ["app"], executable)
            process.rank, process.rank_variable = rank, "PMI_RANK"
            self.writer.define(process)
            self.writer.define(schema.Location(number, number, first_pid + rank, "app", 0))
        self._ids = {name: {} for name in ("module", "frame", "stack", "timer", "context")}
        self._rows, self.now = {"samples": [], "waits": [], "timers": []}, 0

    def _id(self, kind, key, define, first=1):
        known = self._ids[kind]
        if key not in known:
            known[key] = len(known) + first
            define(known[key])
        return known[key]

    def _python_frame(self, text):
        file, _, place = text.removeprefix("~").replace("+", " ").partition("!")
        function, _, line = place.partition(":")
        path = file if file.startswith("<") else os.path.join("/home/u", file)
        module = self._id(
            "module", path, lambda n: self.writer.define(schema.Module(n, "python", path))
        )

        def define(frame):
            row = (frame, module, frame, text.startswith("~"), schema.FrameKind.PYTHON)
            self.writer.add_row("frames", row)
            self.writer.write_names({frame: [Scope("function", function, path, int(line))]})

        return self._id("frame", text, define)

    def _frame(self, text):
        if re.match(r"[^!]*(\.py|>|/bin/\w+)!", text):
            return self._python_frame(text)
        library, _, place = text.rpartition("!")
        function, _, line = place.partition(":")
        path = os.path.join("/usr/lib", library) if library else self._executable
        module = self._id(
            "module", path, lambda n: self.writer.define(schema.Module(n, "file", path))
        )

        def define(frame):
            self.writer.add_row("frames", (frame, module, 16 * frame, 0, schema.FrameKind.NATIVE))
            scope = Scope("function", function, "/home/u/a.c" if line else None, int(line or 0))
            self.writer.write_names({frame: [scope]})

        return self._id("frame", text, define)

    def _stack(self, text):
        stack = 0
        for frame in (text if not text or "clone3" in text else f"{START_UP} {text}").split():
            row = (stack, self._frame(frame))
            stack = self._id(
                "stack", row, lambda n, row=row: self.writer.add_row("stacks", (n, *row))
            )
        return stack

    def _timer(self, name):
        group = "mpi" if name.startswith("MPI_") else "function" if "=" in name else "manual"
        record = {"name": name.removeprefix("f="), "group": group, "frame": 0}
        return self._id("timer", name, lambda n: self.writer.define(schema.Timer(n, **record)))

    def _context(self, timers):
        context = schema.ROOT_CONTEXT
        for text in timers.split():
            name, _, caller = text.partition("@")

            def define(number, parent=context, name=name, caller=caller):
                self.writer.add_row("contexts", (number, parent, self._timer(name)))
                if caller:
                    self.writer.add_row("call_sites", (number, self._frame(caller)))

            context = self._id("context", (context, text), define, first=3)
        return context

    def _keys(self, rank, timers):
        return self._threads[rank], self._context(timers)

    def sample(self, stack, time, timers="", rank=0):
        row = (*self._keys(rank, timers), self._stack(stack), 0, 0, time, time * MS)
        self._rows["samples"].append(row)

    def estimate(self, routine, time, rank=0):
        """Adds the unsampled time of short threads, under a note that names their routine."""
        text = estimates.row_name(routine)
        module = self._id(
            "module", text, lambda n: self.writer.define(schema.Module(n, "note", text))
        )
        own = (module, 0, 0, schema.FrameKind.PLACEHOLDER)
        frame = self._id("frame", text, lambda n: self.writer.add_row("frames", (n, *own)))
        stack = self._id(
            "stack", (0, frame), lambda n: self.writer.add_row("stacks", (n, 0, frame))
        )
        self._rows["samples"].append((*self._keys(rank, ""), stack, 0, 0, 0, time * MS))

    def wait(self, stack, time, timers="", rank=0, cause=schema.Cause.SLEEP):
        row = (*self._keys(rank, timers), self._stack(stack), 0, cause, 1, time * MS)
        self._rows["waits"].append(row)

    def time(self, timers, calls, time, rank=0):
        """Adds calls of the innermost of `timers`, with their inclusive time."""
        self._rows["timers"].append((*self._keys(rank, timers), calls, time * MS))

    def end_slice(self, length):
        rows = {n: schema.table_of(schema.SLICE_TABLES[n], own) for n, own in self._rows.items()}
        piece = schema.Slice(self.now * MS, (self.now + length) * MS, **rows)
        self.writer.write_slice(piece)
        self._rows, self.now = {name: [] for name in rows}, self.now + length
        return piece

    def end(self):
        self.writer.write_status(schema.Status(ended="the program ended"))
        self.writer.close()
