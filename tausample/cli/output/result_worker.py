"""A process that works out the run summary's results, while the collector finishes the recording.

The results need the analysis and the call tree. In a process of its own that is imported while the
names are found, and no fault or delay in it can take the rest of the run summary with it.
"""

import contextlib
import json
import os
import select
import signal
import time
import traceback
from pathlib import Path

from tausample.cli.output.labelled_lines import Line
from tausample.linux import descriptors, malloc_tuning
from tausample.recording import reader
from tausample.sampler.system import importing
from tausample.sampler.system.user import as_reader_of

# A shorter run has too few samples for findings, and is not worth the wait for them.
LEAST_SECONDS = 0.5
# The size of a recording that is analysed: a start, more for each second of the run, and at most.
# The analysis then takes about a hundredth of a long run.
_FREE_BYTES, _BYTES_A_SECOND, _MOST_BYTES = 2 << 20, 50 << 10, 40 << 20
_PATIENCE_SECONDS = 30


def _serve(question_fd: int, answer_fd: int) -> None:
    """Imports the analysis, waits for a recording's path, and answers with lines as JSON."""
    signal.set_wakeup_fd(-1)
    # The collector's locks, sockets and output must end when the collector closes them.
    descriptors.close_all_but(0, 1, 2, question_fd, answer_fd)
    for fd in (0, 1) if os.environ.get("TAUSAMPLE_DEBUG") else (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), fd)
    malloc_tuning.keep_large()
    with importing.many_modules():
        from tausample.analysis.findings import diagnosis
        from tausample.cli.output import result_lines
        from tausample.loaders.recording import x86_64_pieces

        diagnosis.import_rules()
        x86_64_pieces.load_decoder()
    with open(question_fd, "rb") as question, open(answer_fd, "w") as answer:
        if path := question.read():
            with as_reader_of(recording := Path(os.fsdecode(path))):
                json.dump(result_lines.of_recording(recording), answer)


class ResultWorker:
    """The forked process. Making one raises OSError at a limit on processes or descriptors."""

    def __init__(self, run_seconds: float) -> None:
        self._most_bytes = min(_FREE_BYTES + _BYTES_A_SECOND * run_seconds, _MOST_BYTES)
        self._is_asked = False
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            question_fd, fd = os.pipe()
            theirs.callback(os.close, question_fd)
            self._question = ours.enter_context(open(fd, "wb", buffering=0))
            fd, answer_fd = os.pipe()
            theirs.callback(os.close, answer_fd)
            self._answer = ours.enter_context(open(fd, "rb", buffering=0))
            if not (pid := os.fork()):
                try:
                    _serve(question_fd, answer_fd)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            self._pid, self._files = pid, ours.pop_all()

    def ask(self, recording: Path) -> None:
        """Has it begin on a finished recording, unless that is too large to wait for."""
        if sum(reader.sizes_of_files(recording).values()) <= self._most_bytes:
            with contextlib.suppress(BrokenPipeError), self._question:
                self._question.write(os.fsencode(recording))
                self._is_asked = True

    def answer(self) -> list[Line] | None:
        """Returns its lines; None if it was not asked, has failed, or takes too long."""
        poller, text = select.poll(), b""
        poller.register(self._answer)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._is_asked and poller.poll(max(deadline - time.monotonic(), 0) * 1000):
            if not (more := self._answer.read(1 << 16)):
                break
            text += more
        try:
            return [(label, line) for label, line in json.loads(text)]
        except ValueError:
            return None

    def close(self) -> None:
        """Kills it, unless it has ended."""
        self._files.close()
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD was ignored
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
