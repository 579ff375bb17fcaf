"""`record`: a recording of processes that are already running."""

import contextlib
import os

from tausample.errors import TausampleError
from tausample.sampler import output, procfs
from tausample.sampler.options import Messages, Options
from tausample.sampler.session import Loop, finish, open_collector, record


def _check_target(pid: int) -> int:
    """Returns the process that `pid`, which may be a thread's id, belongs to."""
    status = procfs.fields(f"/proc/{pid}/status")
    is_dead = status.get("State", "").startswith("Z") and status.get("Threads") == "1"
    if "Tgid" not in status or is_dead:
        raise TausampleError(f"There is no running process {pid}.", "Find it with `pgrep -a NAME`.")
    if int(status["Tgid"]) == os.getpid() or ("VmSize" not in status and status["Threads"] == "1"):
        raise TausampleError(
            f"{pid} is a kernel thread or tausample itself.", "Give a program's pid."
        )
    try:
        os.close(os.open(f"/proc/{pid}/maps", os.O_RDONLY))
    except PermissionError as error:
        raise TausampleError(
            f"You may not observe process {pid}: it is another user's, or privileged.",
            "Run tausample as its owner or with sudo.",
        ) from error
    return int(status["Tgid"])


def record_attached(pid: int, duration: float | None, options: Options, say: Messages) -> None:
    pid = _check_target(pid)
    name = os.fsdecode(procfs.read(f"/proc/{pid}/comm").strip())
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

        deadline = collector.origin + int((options.delay + duration) * 1e9) if duration else None
        record(collector, Loop(collector), deadline, until_empty=True, on_ready=announce)
        finish(collector, directory, say)
