"""The lines with which the run summary begins: the summary view's figures, in brief."""

from collections.abc import Iterator
from pathlib import Path

from tausample.analysis.overview import overview
from tausample.analysis.overview.overview import RULE_FAILED, Overview
from tausample.analysis.rules import trust
from tausample.cli.output.labelled_lines import COVERED, Line, under_label
from tausample.exporters.summary import python_words, words
from tausample.loaders import sources
from tausample.loaders.recording.streaming import Detail
from tausample.loaders.workers import WorkerPool
from tausample.profile import selection

_MOST_FINDINGS = _MOST_FUNCTIONS = 3
_MOST_WITH_PYTHON = 5  # each line of a script's top level takes a row
_WIDEST_REMARK = 68
_MUCH_BLOCKED = 0.25  # of wall time
# The run summary has the other doubts from the recording itself.
_OWN_DOUBTS = (RULE_FAILED, trust.NAMES, trust.PYTHON_ESTIMATES)


def _findings(found: Overview) -> Iterator[str]:
    if not found.findings:
        yield "none"
    for index, finding in enumerate(found.findings[:_MOST_FINDINGS]):
        subject = words.subject(finding, found.rank_count)
        yield f"{subject}: a cure could save {words.gain(finding, found)}"
        if finding.code in overview.COVERED_BY:  # it stands in for a warning
            yield f"  {finding.evidence}"
        if not index:
            yield f"  {finding.advice}"
    if rest := found.findings[_MOST_FINDINGS:]:
        yield f"and {len(rest):,} more"


def _wall_time(found: Overview) -> Iterator[str]:
    if parts := words.parts(found):
        yield ", ".join(f"{part.share:.1%} {part.name}" for part in parts)
    for name, share, remark in parts:
        if name == words.PART_NAMES["blocked"] and share >= _MUCH_BLOCKED:
            yield f"  blocked: {remark}"


def _python(found: Overview) -> Iterator[str]:
    if not (parts := python_words.parts(found)):
        return
    own, native, *imports = parts
    libraries = f" ({native.remark(_WIDEST_REMARK)})" if native.details else ""
    yield f"{own.share:.1%} its own code, {native.share:.1%} native{libraries}"
    for each in imports:
        heaviest = f": {each.remark(_WIDEST_REMARK)}" if each.details else ""
        yield f"imports take {words.seconds(each.seconds)}{heaviest}"


def _efficiency(found: Overview) -> Iterator[str]:
    if (efficiency := found.efficiency) and words.is_parallel(efficiency):
        mark = ", estimated from samples" if efficiency.is_estimate else ""
        yield words.factors(efficiency.whole) + mark


def of_overview(found: Overview) -> list[Line]:
    """Returns the findings, the split of wall time, the efficiency and the hottest functions."""
    hottest = found.hot_functions[: _MOST_WITH_PYTHON if found.python else _MOST_FUNCTIONS]
    return [
        *under_label("findings", _findings(found)),
        *under_label("wall time", _wall_time(found)),
        *under_label("Python", _python(found)),
        *under_label("efficiency", _efficiency(found)),
        *under_label(
            "hottest", (f"{hot.share:5.1%}  {words.hot_function(hot)}" for hot in hottest)
        ),
        *under_label("trust", (each.text for each in found.doubts if each.code in _OWN_DOUBTS)),
        *((COVERED, code) for code in overview.checks_covered_by(found.findings[:_MOST_FINDINGS])),
    ]


def of_recording(recording: Path) -> list[Line]:
    """Reads a recording as `report` does, and returns its lines."""
    everything = selection.Selection()
    with sources.streamed(recording, WorkerPool(), everything, Detail()) as whole:
        return of_overview(overview.of_profile(selection.apply(whole, everything)))
