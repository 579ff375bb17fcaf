"""`record`: a recording of processes that are already running."""

import contextlib
import dataclasses
import os

from tausample.catalog import session as notes
from tausample.errors import TausampleError
from tausample.sampler.collector.collector import Collector
from tausample.sampler.session import lifecycle
from tausample.sampler.session.adoption import Adoption
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.store import job_output
from tausample.sampler.system import output, procfs
from tausample.sampler.system.process_groups import NO_PID, Group, insist_on_observing
from tausample.sampler.system.slurm_jobs import SlurmJob


def process_of(pid: int) -> int:
    """Returns the process that `pid`, which may be a thread's id, belongs to."""
    status = procfs.fields(f"/proc/{pid}/status")
    is_dead = status.get("State", "").startswith("Z") and status.get("Threads") == "1"
    if "Tgid" not in status or is_dead:
        raise TausampleError(f"There is no running process {pid}.", "Find it with `pgrep -a NAME`.")
    if int(status["Tgid"]) == os.getpid() or ("VmSize" not in status and status["Threads"] == "1"):
        raise TausampleError(
            f"{pid} is a kernel thread or tausample itself.", "Give a program's pid."
        )
    return int(status["Tgid"])


def observable_process(pid: int) -> int:
    """As `process_of`, but refuses a process that this user may not sample."""
    pid = process_of(pid)
    if procfs.is_closed_to_us(procfs.live_thread(pid) or pid):
        raise TausampleError(
            f"You may not observe process {pid}: it is another user's, or privileged.",
            "Run tausample as its owner or with sudo.",
        )
    return pid


def _end_time(collector: Collector, duration: float | None) -> int | None:
    return collector.origin + int((collector.options.delay + duration) * 1e9) if duration else None


def record_attached(pid: int, *, duration: float | None, options: Options, say: Messages) -> None:
    """Records a process and its descendants, for `duration` seconds or until they end."""
    pid = observable_process(pid)
    name = procfs.name(pid)
    directory = output.create(options.output, name)
    with contextlib.ExitStack() as cleanup:
        try:
            collector = cleanup.enter_context(
                lifecycle.open_collector(
                    options=options, directory=directory, command=[], pid=pid, say=say
                )
            )
            if not collector.processes.threads:
                raise TausampleError(f"Process {pid} ended before it could be attached to.")
            collector.insist_on_matches()
        except BaseException:
            output.discard(directory)
            raise
        until = f"for {duration:g} s" if duration else "until it ends"

        def announce() -> None:
            say.say(f"recording {name} ({pid}) {until}; Ctrl-C stops.")

        end_time = _end_time(collector, duration)
        lifecycle.record(
            collector, EventLoop(collector), end_time=end_time, until_empty=True, on_ready=announce
        )
        lifecycle.finish(collector, say)


def record_group(
    group: Group, *, duration: float | None, waits: bool, options: Options, say: Messages
) -> None:
    """Records a Slurm job or a cgroup, for `duration` seconds or until it ends.

    With `waits`, its processes may come and go until something stops the recording.
    """
    if not waits:
        group.check()
        insist_on_observing(group)
    options = dataclasses.replace(options, metadata=options.metadata | group.metadata)
    if isinstance(group, SlurmJob):
        directory, discard = job_output.join(options.output, group.number), job_output.leave
    else:
        directory, discard = output.create(options.output, group.short_name), output.discard
    with contextlib.ExitStack() as cleanup:
        try:
            collector = cleanup.enter_context(
                lifecycle.open_collector(
                    options=options, directory=directory, command=[], pid=NO_PID, say=say
                )
            )
            adoption = cleanup.enter_context(contextlib.closing(Adoption(group, collector, waits)))
            adoption.catch_up()
        except BaseException:
            discard(directory)
            raise
        loop = EventLoop(collector)
        for fd in adoption.wake_fds:
            loop.watch(fd, adoption.catch_up)
        until = f"for {duration:g} s" if duration else "until stopped" if waits else "until it ends"

        def announce() -> None:
            say.say(f"recording {group.name} {until}; Ctrl-C stops.")

        lifecycle.record(
            collector, loop, end_time=_end_time(collector, duration), on_ready=announce
        )
        if not collector.processes.threads:
            collector.note(notes.EMPTY_GROUP(group=group.name))
        lifecycle.finish(collector, say)
