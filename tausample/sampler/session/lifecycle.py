"""The steps of every recording: open a collector, record, finish, and print the run summary."""

import contextlib
import importlib
import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tausample import interrupts
from tausample.catalog import session as notes
from tausample.errors import TausampleError
from tausample.linux import malloc_tuning
from tausample.sampler.backends.opening import open_backend
from tausample.sampler.cluster.node_registry import NodeRegistry
from tausample.sampler.collector import affinity
from tausample.sampler.collector.collector import Collector
from tausample.sampler.collector.deadline import NOTICE
from tausample.sampler.collector.plan import Plan
from tausample.sampler.session import signals
from tausample.sampler.session.event_loop import EventLoop
from tausample.sampler.session.survivors import Survivors
from tausample.sampler.settings.options import Messages, Options
from tausample.sampler.sources import registry
from tausample.sampler.system import descriptors, importing
from tausample.sampler.system.user import as_reader_of
from tausample.symbolize.machine_code import x86_64
from tausample.text import launchers

_REMOTE_SHELLS = ("ssh", "rsh")


def _import_the_rest(say: Messages) -> None:
    """Imports what is needed once the backend is open, so that no sample has to wait for that."""
    registry.source_types()
    x86_64.disassembler()  # for heuristic unwind rules
    importlib.import_module("numpy.ma")  # numpy.unique imports it at its first call
    say.prepare_to_conclude()


@contextlib.contextmanager
def open_collector(
    *,
    options: Options,
    directory: Path,
    command: Sequence[str],
    pid: int,
    say: Messages,
    joined: bool = False,
    expected_roots: int = 1,
) -> Iterator[Collector]:
    """Opens a backend and a collector, and adopts the process `pid` unless that is NO_PID.

    `expected_roots` is that of Request, and the other arguments are those of Collector.
    """
    if options.collector_cpus:
        affinity.confine(options.collector_cpus)
    descriptors.raise_limit()
    malloc_tuning.keep_small()
    signal.signal(signal.SIGIO, lambda *_: None)  # a broken file lease only has to wake the loop
    with importing.many_modules(), ThreadPoolExecutor(1) as background:
        plan = Plan(options, command, expected_roots)
        background.submit(_import_the_rest, say)  # while the kernel verifies the BPF programs
        backend, advice = open_backend(options, plan.request, pid)
    with contextlib.closing(backend), contextlib.closing(plan):
        plan.complete(backend)
        try:
            collector = Collector(
                backend=backend,
                options=options,
                plan=plan,
                directory=directory,
                command=command,
                pid=pid,
                say=say,
                joined=joined,
                advice=advice,
            )
        except OSError as error:
            raise TausampleError(
                f"Cannot write to {directory}: {error.strerror}.", "Give -o another place."
            ) from error
        signal.signal(NOTICE, lambda *_: collector.deadline.warn())
        try:
            collector.begin()
            if pid:
                backend.adopt(pid)
            collector.take_batch()
            yield collector
        finally:
            with contextlib.suppress(TausampleError):  # the recording's stub names the spool file
                collector.empty_spool()


def warn_of_missing_uprobes(collector: Collector, say: Messages) -> None:
    """Says at once if --probe or --usdt will do nothing, so that a long run is not wasted."""
    if collector.options.needs_uprobes and not collector.has_uprobes:
        say.say(f"warning: {collector.advice}")


def record(
    collector: Collector,
    loop: EventLoop,
    *,
    end_time: int | None = None,
    until_empty: bool = False,
    outlasts_sigterm: bool = False,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Runs the loop until it or a signal gives a reason to stop, and then stops the collector.

    `end_time` and `until_empty` are those of `EventLoop.run`. With `outlasts_sigterm`, SIGTERM is
    only a warning (see early_saving.py). `on_ready` is called once signals are handled.
    """
    with contextlib.closing(loop), signals.stop_requests(collector.deadline) as fd:
        loop.watch(fd, lambda: signals.reason_to_stop(fd, outlasts_sigterm=outlasts_sigterm))
        on_ready()
        collector.stop(loop.run(end_time=end_time, until_empty=until_empty))
        collector.deadline.start_finishing()


def _has_ranks(collector: Collector) -> bool:
    # In a batch script, every process has a SLURM_PROCID.
    records = collector.processes.records()
    return any(each.rank_variable not in (None, "SLURM_PROCID") for each in records)


def _has_nodes(collector: Collector) -> bool:
    return bool(NodeRegistry(collector.directory).entries())


def saw_the_program(collector: Collector) -> bool:
    """Returns False for the collector of a launcher whose ranks all have other collectors."""
    return _has_ranks(collector) or not _has_nodes(collector)


def _launcher_without_ranks(collector: Collector) -> str | None:
    """Returns the name of a launcher that has run, unless it failed or has children.

    Those may be ranks that ended before their environment could be read.
    """
    processes = collector.processes
    # A launcher that is a script is known only by its main thread's name.
    names = {each.id: [os.path.basename(each.executable)] for each in processes.records()}
    for number, thread in processes.threads.items():
        if number == thread.process.first_thread:
            names[thread.process.record.id].append(thread.record.name)
    parents = {
        each.parent
        for each in processes.records()
        if not any(launchers.is_launcher(name) or name in _REMOTE_SHELLS for name in names[each.id])
    }
    starters = {id: name for id in names for name in names[id] if launchers.starts_ranks(name)}
    daemons = {id for id in names if any(map(launchers.is_daemon, names[id]))}
    if "srun" in starters.values():
        return "srun"
    if collector.status.exit_status or parents & {*starters, *daemons}:
        return None
    return next(iter(starters.values()), None)


def _finish_job(collector: Collector, say: Messages) -> None:
    """Finishes the collector, and waits for any others that the launcher has started."""
    nodes, is_launched = NodeRegistry(collector.directory), bool(collector.processes.address.name)
    is_alone = is_launched and not (_has_ranks(collector) or _has_nodes(collector))
    if is_alone and (launcher := _launcher_without_ranks(collector)):
        collector.note(
            notes.NO_SRUN_TASKS() if launcher == "srun" else notes.NO_RANKS(launcher=launcher)
        )
    collector.finish(saw_the_program(collector))
    nodes.wait_for_all(say.progress, lambda: collector.deadline.is_past_for_waiting)
    nodes.remove()


def seconds_recorded(collector: Collector) -> float:
    return (time.monotonic_ns() - collector.origin) / 1e9


def analysing(collector: Collector, say: Messages) -> contextlib.AbstractContextManager[None]:
    """Starts the work for the run summary's findings, unless SIGKILL is on its way."""
    if collector.deadline.expects_kill:
        return contextlib.nullcontext()
    return say.analysing(seconds_recorded(collector))


def conclude(collector: Collector, say: Messages) -> None:
    """Prints the run summary, and writes TAU's profiles if PROFILEDIR asks for them."""
    directory = collector.directory
    if collector.deadline.is_past_for_symbolization:  # the summary would have to symbolize
        say.say(f"recorded {directory}; after SIGTERM there is no time for a run summary.")
    else:
        with as_reader_of(directory):
            say.conclude(directory, collector.options.profile_directory)


def finish(collector: Collector, say: Messages, survivors: Survivors | None = None) -> None:
    """Completes a stopped recording and concludes it. Ctrl-C cuts that short, and is no error."""
    try:
        if survivors:  # ssh and srun may still be waiting for the other nodes' collectors
            survivors.add_note(only_if_busy=_has_nodes(collector))
        with analysing(collector, say):
            _finish_job(collector, say)
            conclude(collector, say)
    except BaseException as error:
        if not interrupts.is_cause_of(error):
            raise
        interrupts.dismiss()
        say.say(
            f"interrupted; {collector.directory} is whole, and `tausample symbolize` can add its "
            "names."
        )


def report_failure(error: Exception, collector: Collector, say: Messages) -> None:
    """Tells the user of an error that came after the program had started."""
    if collector.has_stopped and isinstance(error, TausampleError):
        say.failure(error)
    else:
        cause = getattr(error, "strerror", None) or error
        say.say(f"recording stopped ({cause}); {collector.directory} holds what came before.")
