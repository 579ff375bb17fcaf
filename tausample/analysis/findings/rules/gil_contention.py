"""The rule `gil_contention`: Python's threads take turns, since only one can hold the GIL."""

from collections.abc import Hashable, Iterator

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding
from tausample.analysis.threads import gil
from tausample.analysis.threads.examination import Teams

_FOR_PYTHON = (
    "Use processes in place of threads, as with `ProcessPoolExecutor`, or move this work into "
    "code that releases the GIL, such as NumPy's."
)
_FOR_NATIVE_CODE = (
    "Use processes in place of threads, or have the native code release the GIL, as with "
    "Cython's `nogil`."
)


def _of_process(teams: Teams) -> Iterator[tuple[Hashable, float, gil.Contention]]:
    """A job has one such loss, whichever line is hottest in each of its processes."""
    if found := gil.of_process(teams.process):
        yield None, found.gain, found


def find(case: Case) -> Iterator[Finding]:
    for loss in case.threads.losses(_of_process) if case.threads else ():
        found = loss.details
        holder = "The native code that this line calls" if found.is_in_native_call else "This line"
        yield Finding(
            code="gil_contention",
            seconds=loss.seconds,
            cause=found.holder,
            ranks=loss.ranks,
            message=f"{holder if found.holder else 'One thread'} holds the GIL, "
            "and other threads wait for it.",
            evidence=f"Waiting takes about {min(found.waiting_share, 1):.0%} of the time of "
            f"{found.size} threads, which could use {round(found.cores, 1):g} CPUs.",
            advice=_FOR_NATIVE_CODE if found.is_in_native_call else _FOR_PYTHON,
            explains=("lock_contention", "serial_section", "thread_imbalance"),
        )
