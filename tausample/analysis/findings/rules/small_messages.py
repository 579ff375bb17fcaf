"""A line sends so many small messages that their fixed costs make up much of the run."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tausample.analysis import code_kinds, user_code
from tausample.analysis.activities import Activity
from tausample.analysis.findings.case import Case
from tausample.analysis.findings.finding import Finding, is_python
from tausample.analysis.system import states
from tausample.analysis.waiting import call_sites, wording
from tausample.catalog import messages
from tausample.columns import tables
from tausample.columns.tables import Array, Table
from tausample.profile import events
from tausample.profile.measurements import Measurements
from tausample.profile.tree import MODULE_BODY, SAMPLE, Site

_SENDS = re.compile(r"MPI_(I?[sbrSBR]?[sS]end(recv(_replace)?)?|Put|Accumulate)(_c)?")
_COMPLETES = re.compile(r"MPI_(I?[rR]ecv(_c)?|Wait(all|any|some)?)")
_LARGEST_SMALL = 1024  # bytes
_FEWEST = 10_000  # messages from one line of one rank
# A call that takes longer than so many nanoseconds waits, or carries much.
_LONGEST_QUICK = 50_000
# The share of the run that the messages must cost. Some small messages are in every program.
_LEAST_SHARE = 0.15
_ADVICE = "Gather the data for each receiver in one buffer, and send that once."
_ADVICE_IN_PYTHON = "Gather the data for each receiver in one NumPy array, and Send that once."


def _sizes(data: Measurements, sends: Table) -> Array:
    """Returns the mean bytes of each row's messages, or infinity if they are not known.

    TAU's files have sizes only for a whole thread.
    """
    sent = events.of_kind(data, messages.SENT)
    total, count = map(tables.sums_for(sends, sent, ["thread"]), (sent["sum"], sent["count"]))
    means = total / np.maximum(count, 1)
    if "sent" in data.call_sites and call_sites.NO_CALLER not in sends["caller"]:
        of_lines = tables.sums_for(sends, data.call_sites, ["thread", "node", "caller"])
        means = of_lines(data.call_sites["sent"]) / sends["calls"]
    return np.where(2 * count >= sends["calls"], means, np.inf)


def _floods(case: Case) -> Table:
    """Returns the lines and threads that flood, with each one's `size` and `cost` in nanoseconds.

    A flood also costs its thread's receives and waits that are as frequent, less any clear waiting.
    """
    data = case.data
    names = [
        site.function or "" if code_kinds.is_mpi_call(site) else "" for site in data.tree.sites
    ]
    is_send, completes = (
        np.array([bool(form.fullmatch(name)) for name in names]) for form in (_SENDS, _COMPLETES)
    )
    if not is_send.any():
        return {}
    calls = call_sites.call_totals(data, is_send | completes)
    calls["cost"] = calls["time"] - case.waiting.clear_at(calls)
    sends = tables.take(calls, is_send[calls["node"]] & (calls["calls"] >= _FEWEST))
    sends["size"] = _sizes(data, sends)
    is_quick = sends["cost"] <= _LONGEST_QUICK * sends["calls"]
    sends = tables.take(sends, is_quick & (sends["size"] <= _LARGEST_SMALL))
    threads = len(data.owners())
    sent = np.bincount(sends["thread"], sends["calls"], threads)
    is_frequent = calls["calls"] * 100 >= sent[calls["thread"]]
    is_part = completes[calls["node"]] & is_frequent
    completing = np.bincount(calls["thread"], calls["cost"] * is_part, threads)
    shares = sends["calls"] / sent[sends["thread"]]
    return sends | {"cost": sends["cost"] + completing[sends["thread"]] * shares}


def _sending_line(case: Case, timer: int, caller: int) -> Site | None:
    """Returns the user's line behind a call site, which may lie in a library or a binding."""
    tree = case.data.tree
    own = None if caller == call_sites.NO_CALLER else case.data.callers[caller]
    is_inside = (tree.timers(with_kernel=False) == timer) & (case.user_frames != user_code.NO_FRAME)
    lines: Counter[Site] = Counter()
    for node in np.flatnonzero(is_inside).tolist():
        line = user_code.as_written(tree, int(case.user_frames[node]))
        lines[line] += case.by_node["exclusive"][node]
    if own and own.file:
        same = (line for line in lines if (line.file, line.line) == (own.file, own.line))
        if found := next(same, None):
            return found
    if lines:
        return lines.most_common(1)[0][0]
    around = int(user_code.timers(tree)[timer])
    return own or (None if around == user_code.NO_FRAME else user_code.as_written(tree, around))


def _in_binding(case: Case, line: Site | None, thread: int) -> float:
    """Returns the seconds that a line of Python runs outside MPI, as in mpi4py and pickling.

    Each message costs that too.
    """
    if not is_python(line):
        return 0
    is_own = case.data.tree.is_kind(SAMPLE) & (case.activities == Activity.WORK)
    lines = states.lines(case.data, user_frames=case.user_frames, nodes=is_own, threads=[thread])
    return sum(each.seconds for each in lines if each.site == line)


def find(case: Case) -> Iterator[Finding]:
    data, floods = case.data, _floods(case)
    if not tables.length(floods):
        return
    # The run waits for the thread that floods most, and all of its lines need the cure.
    worst = np.bincount(floods["thread"], floods["cost"]).argmax()
    own = tables.take(floods, floods["thread"] == worst)
    top = own["calls"].argmax()
    node, caller = int(own["node"][top]), int(own["caller"][top])
    cause = _sending_line(case, node, caller)
    seconds = float(own["cost"].sum()) / 1e9 + _in_binding(case, cause, int(worst))
    if seconds < _LEAST_SHARE * case.mpi_duration:
        return
    senders = data.owners()[floods["thread"][floods["caller"] == caller]]
    ranks = tuple(np.unique(senders).tolist())
    count, size = int(own["calls"].sum()), np.average(own["size"], weights=own["calls"])
    who = wording.function(cause) if cause else "The program"
    if cause and cause.function == MODULE_BODY:
        who = "This line"
    waiting = max((each.seconds for each in case.lateness), default=0)
    yield Finding(
        code="small_messages",
        seconds=seconds,
        cause=cause,
        ranks=ranks,
        message=f"{who} sends a flood of small messages with {data.tree.sites[node].function}.",
        evidence=f"Rank {data.owners()[worst]} sends {count:,} messages of {size:,.0f} bytes, "
        f"which take {seconds / count * 1e6:.2f} us each.",
        advice=_ADVICE_IN_PYTHON if is_python(cause) else _ADVICE,
        explains=("late_sender", "load_imbalance") if waiting <= seconds else (),
    )
