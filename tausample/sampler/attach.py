"""`record`: a recording of processes that are already running."""

import contextlib
import dataclasses
import os

from tausample.errors import TausampleError
from tausample.sampler import job_output, output, procfs
from tausample.sampler.collector import Collector
from tausample.sampler.groups import NO_PID, Group, insist_on_observing
from tausample.sampler.jobs import SlurmJob
from tausample.sampler.joining import Joining
from tausample.sampler.options import Messages, Options
from tausample.sampler.session import Loop, finish, open_collector, record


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


def _deadline(collector: Collector, duration: float | None) -> int | None:
    return collector.origin + int((collector.options.delay + duration) * 1e9) if duration else None


def record_attached(pid: int, duration: float | None, options: Options, say: Messages) -> None:
    pid = process_of(pid)
    if procfs.is_closed_to_us(procfs.live_thread(pid) or pid):
        raise TausampleError(
            f"You may not observe process {pid}: it is another user's, or privileged.",
            "Run tausample as its owner or with sudo.",
        )
    name = procfs.name(pid)
    directory = output.create(options.output, name)
    with contextlib.ExitStack() as cleanup:
        try:
            collector = cleanup.enter_context(open_collector(options, directory, [], pid, say))
            if not collector.processes.threads:
                raise TausampleError(f"Process {pid} ended before it could be attached to.")
            if collector.links:
                collector.links.probes.insist_on_matches()
        except BaseException:
            output.discard(directory)
            raise
        until = f"for {duration:g} s" if duration else "until it ends"

        def announce() -> None:
            say.say(f"recording {name} ({pid}) {until}; Ctrl-C stops.")

        deadline = _deadline(collector, duration)
        record(collector, Loop(collector), deadline, until_empty=True, on_ready=announce)
        finish(collector, directory, say)


def record_group(
    group: Group, duration: float | None, waits: bool, options: Options, say: Messages
) -> None:
    """With `waits`, the group's processes may come and go until something stops the recording."""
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
            collector = cleanup.enter_context(open_collector(options, directory, [], NO_PID, say))
            joining = cleanup.enter_context(contextlib.closing(Joining(group, collector, waits)))
            joining.catch_up()
        except BaseException:
            discard(directory)
            raise
        loop = Loop(collector)
        for fd in joining.wake_fds:
            loop.watch(fd, joining.catch_up)
        until = f"for {duration:g} s" if duration else "until stopped" if waits else "until it ends"

        def announce() -> None:
            say.say(f"recording {group.name} {until}; Ctrl-C stops.")

        record(collector, loop, _deadline(collector, duration), False, on_ready=announce)
        if not collector.processes.threads:
            collector.note(f"No process of {group.name} was seen on this node.")
        finish(collector, directory, say)
