"""A pytest plugin that reports repeated runs and tolerated losses, and fails past their budgets.

Without it, a collector that began to lose samples would only make the tests slower. Repeats for
stolen time are reported but have no budget, because tausample cannot cause them.
"""

from collections import Counter

import pytest

from support import retries

MOST_REPEATS_FOR_LOSSES = 20
MOST_TOLERATED_SHARE = 0.2
MOST_TOLERATED_WARNINGS = 3
# One stall can cost a few recordings most of their samples, so a share needs more to mean anything.
FEWEST_RECORDINGS_FOR_A_SHARE = 10


class RetryReport:
    """Gathers the log's entries from the tests' reports, which xdist's workers also send."""

    def __init__(self):
        self._repeats = Counter()  # by test and cause
        self._tolerated = []
        self._warnings = []  # pairs of a test and a code

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        report.retry_log = retries.log.copy()
        retries.log.clear()
        return report

    def pytest_runtest_logreport(self, report):
        for entry in getattr(report, "retry_log", []):  # a crashed worker's report has none
            if entry["kind"] == "tolerated":
                self._tolerated.append(entry | {"test": report.nodeid})
            elif entry["kind"] == "warning":
                self._warnings.append((report.nodeid, entry["code"]))
            else:
                self._repeats[report.nodeid, entry["kind"]] += 1

    def _repeats_for_losses(self):
        return sum(count for (_, cause), count in self._repeats.items() if cause == "lost samples")

    def _tolerated_share(self):
        lost = sum(entry["lost"] for entry in self._tolerated)
        return lost / max(lost + sum(entry["taken"] for entry in self._tolerated), 1)

    def _is_over_budget(self):
        return self._repeats_for_losses() > MOST_REPEATS_FOR_LOSSES or (
            len(self._tolerated) >= FEWEST_RECORDINGS_FOR_A_SHARE
            and self._tolerated_share() > MOST_TOLERATED_SHARE
        )

    def pytest_sessionfinish(self, session):
        has_failed = self._is_over_budget() or len(self._warnings) > MOST_TOLERATED_WARNINGS
        if has_failed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        lossy = [entry for entry in self._tolerated if entry["lost"]]
        if not (self._repeats or lossy or self._warnings):
            return
        terminalreporter.section("repeated runs and tolerated losses")
        write = terminalreporter.write_line
        for (test, cause), count in sorted(self._repeats.items()):
            write(f"{test}: {count} repeated for {cause}")
        for entry in lossy:
            write(f"{entry['test']}: went on with {entry['lost']} samples lost")
        for test, code in self._warnings:
            write(f"{test}: went on with the warning {code}")
        if len(self._warnings) > MOST_TOLERATED_WARNINGS:
            write(
                f"FAILED: that is over the budget of {MOST_TOLERATED_WARNINGS} warnings.", red=True
            )
        write(
            f"Runs repeated for lost samples: {self._repeats_for_losses()}, "
            f"of a budget of {MOST_REPEATS_FOR_LOSSES}."
        )
        write(
            f"Samples lost in {len(self._tolerated)} other perf recordings: "
            f"{self._tolerated_share():.1%}, of a budget of {MOST_TOLERATED_SHARE:.0%}."
        )
        if self._is_over_budget():
            write("FAILED: the perf backend loses more samples than the budget allows.", red=True)


def pytest_configure(config):
    config.pluginmanager.register(RetryReport())
