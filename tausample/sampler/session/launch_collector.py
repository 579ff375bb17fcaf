"""The collector of `run`: it prepares the held program, releases it, and records until it ends."""

import contextlib
import os
import signal
from collections.abc import Callable
from pathlib import Path

from tausample.errors import TausampleError
from tausample.sampler.collector.collector import Collector
from tausample.sampler.processes.tracker import Process
from tausample.sampler.selection import code_loading
from tausample.sampler.session import lifecycle, sigterm_files
from tausample.sampler.session.early_saving import EarlySaving
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.session.held_program import ENDING, HeldProgram
from tausample.sampler.session.program_peak import ProgramPeak
from tausample.sampler.session.survivors import Survivors
from tausample.sampler.settings.options import Messages, Options
from tausample.text.printable import counted, listed


class _RefusedError(TausampleError):
    """A mistake that is found once the program is loaded, but before any of its code has run."""


def _probe_before_start(program: HeldProgram, collector: Collector) -> Callable[[Process], None]:
    """Attaches the held program's probes. Returns a check to make after each handshake.

    A pattern that matches nothing is refused if the program cannot load any more code. For a static
    program that is known now, and for a dynamic one at its first handshake.
    """
    first = collector.processes.by_pid[program.pid]
    executable = collector.probe_before_exec(first, program.path)
    is_static = executable and code_loading.is_static(executable)
    if executable and is_static and not code_loading.can_load_code([executable]):
        collector.insist_on_matches()
    is_check_due = bool(executable and executable.binary)

    def check(process: Process) -> None:
        nonlocal is_check_due
        if not is_check_due:
            return
        is_check_due = False
        files = [mapping.file for mapping in process.space.mappings]
        if process is first and executable in files and not code_loading.can_load_code(files):
            try:
                collector.insist_on_matches()
            except TausampleError as error:
                os.kill(program.pid, signal.SIGKILL)
                raise _RefusedError(error.cause, error.cure) from error

    return check


def _watch_command(
    program: HeldProgram, collector: Collector, loop: EventLoop, say: Messages
) -> Survivors:
    """Has the loop stop with the command or, under --wait, with the last of its processes."""
    why_command_ended: str | None = None
    peak = ProgramPeak(collector.processes.by_pid[program.pid])

    def on_end() -> str | None:
        nonlocal why_command_ended
        if not (ending := os.read(program.ended_fd, ENDING.size)):
            return "tausample was killed"
        status, peak_memory = ENDING.unpack(ending)
        collector.set_exit_status(status)
        peak.learn(peak_memory)
        why_command_ended = "the program ended"
        return None

    def announce(names: list[str]) -> None:
        count = counted(len(names), "process", "processes")
        say.say(f"waiting for {count} that the command left: {listed(names)}. Ctrl-C stops.")

    survivors = Survivors(collector, announce)
    loop.watch(program.ended_fd, on_end)
    loop.check(lambda: survivors.why_to_stop(why_command_ended))
    return survivors


def _save_on_sigterm(collector: Collector, loop: EventLoop, say: Messages) -> EarlySaving:
    def announce() -> None:
        say.say(
            f"saved {collector.directory} after SIGTERM; recording goes on while the program does."
        )

    saving = EarlySaving(
        collector,
        say,
        saw_the_program=lambda: lifecycle.saw_the_program(collector),
        on_saved=announce,
    )
    loop.check(sigterm_files.Sender(collector.directory, collector.deadline).pass_on)
    loop.schedule(saving.step)
    return saving


def record(program: HeldProgram, options: Options, directory: Path, say: Messages) -> None:
    """Records a held program. Raises TausampleError only if none of the program's code has run."""
    with lifecycle.open_collector(
        options=options, directory=directory, command=program.command, pid=program.pid, say=say
    ) as collector:
        if program.pid not in collector.processes.by_pid:
            raise TausampleError("The program was ended before it could start.")
        loop = EventLoop(collector)
        saving = _save_on_sigterm(collector, loop, say)
        survivors = _watch_command(program, collector, loop, say)
        collector.processes.set_address(program.address)
        if program.parent_reader:
            collector.read_through_parent(program.parent_reader)
        program.sockets.serve(collector, loop, _probe_before_start(program, collector))
        lifecycle.warn_of_missing_uprobes(collector, say)
        collector.begin()  # again, because preparing probes may have taken a while
        program.release(collector.requests)
        try:
            with contextlib.closing(saving), contextlib.closing(program.sockets):
                lifecycle.record(collector, loop, outlasts_sigterm=True)
            lifecycle.finish(collector, say, survivors)
        except _RefusedError:
            raise
        except (TausampleError, OSError) as error:
            lifecycle.report_failure(error, collector, say)
