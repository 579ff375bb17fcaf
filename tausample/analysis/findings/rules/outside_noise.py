"""Other processes, kernel threads, interrupts or the hypervisor take the job's CPUs."""

from collections.abc import Iterator

from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import WAITING_FOR_OTHERS, Finding
from tausample.analysis.system import contention, critical_path
from tausample.catalog.contention import OUTSIDE, RivalKind
from tausample.text.printable import listed

_MOST_NAMED = 3
_LEAST_NAMED_SHARE = 0.05  # of all that was taken


def _advice(largest: str) -> str:
    if largest == contention.STOLEN:
        return "Use a virtual machine with dedicated cores."
    if largest.startswith(contention.INTERRUPTS):
        return "Unless they serve the job's own I/O, keep the job off the CPUs that take them."
    return "Stop or move what else runs there, or ask for cores of your own (sbatch --exclusive)."


def _by_collector(case: Case, least: float) -> str:
    """Returns a clause on the collector's part, which is no noise, if that is at least so large."""
    kinds = [RivalKind.COLLECTOR]
    taken = contention.loss_to(case.data, case.thread_states, kinds, interrupts=False).cpu_seconds
    return "".join(
        f", besides {time:.2f} s by {name}" for name, time in taken.items() if time >= least
    )


def find(case: Case) -> Iterator[Finding]:
    data = case.data
    is_interrupted = any(host.interrupts or host.stolen for host in data.system.hosts)
    if not (is_interrupted or contention.has_rivals(data, OUTSIDE)):
        return
    saving, taken, hosts = contention.loss_to(data, case.thread_states, OUTSIDE, interrupts=True)
    if not saving.seconds:
        return
    largest = taken.most_common(1)[0][0]
    amounts = [
        f"{seconds:.2f} s by {name}"
        for name, seconds in taken.most_common()
        if name == largest or seconds >= _LEAST_NAMED_SHARE * taken.total()
    ]
    overhead = _by_collector(case, least=_LEAST_NAMED_SHARE * taken.total())
    has_hosts = len(data.threads.distinct("host")) > 1
    where = f" on {listed([host.name for host in hosts], _MOST_NAMED)}" if has_hosts else ""
    yield Finding(
        code="outside_noise",
        seconds=saving.seconds,
        ranks=critical_path.ranks_of(data, saving.threads),
        message=f"The job's CPUs{where} were taken from it, mostly by {largest}.",
        evidence=f"The CPU time taken was about {listed(amounts, _MOST_NAMED)}{overhead}.",
        advice=_advice(largest),
        explains=(*WAITING_FOR_OTHERS, "lock_contention"),
    )
