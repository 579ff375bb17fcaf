"""How far a profile can be trusted, as the page holds it. `static/trust_card.js` shows it."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

from tausample.analysis.overview.overview import Overview, checks_covered_by
from tausample.analysis.rules import trust as rules
from tausample.analysis.rules.trust import Check
from tausample.text.printable import printable

# The summary judges these for what is selected, so a failure in the whole recording is not shown.
_JUDGED_BY_SUMMARY = (rules.SAMPLE_COUNT, rules.NAMES, rules.STACKS, rules.CROWDED, rules.PAUSED)


def _margins(most_samples: int) -> dict[str, Any]:
    """Returns every margin of error up to `most_samples`, with the least count that has each.

    The page counts the samples of a selection, and looks their margin up in this.
    """
    counts, least_counts, points = range(most_samples + 1), [], []
    count = 1
    while count <= most_samples:
        least_counts.append(count)
        points.append(rules.margin(count))
        count = bisect.bisect_right(
            counts, -float(points[-1]), lo=count, key=lambda each: -float(rules.margin(each))
        )
    return {"leastCounts": least_counts, "points": points}


def _beyond_doubts(overview: Overview, of_recording: Sequence[Check]) -> Iterator[Check]:
    """Yields the checks that passed, and the failed ones that only the whole recording has."""
    own = overview.figures.trust
    replaced = {each.code for each in own} | checks_covered_by(overview.findings)
    doubted = {each.code for each in overview.doubts}
    others = [each for each in of_recording if each.code not in replaced]
    yield from (each for each in others if not (each.is_good or each.code in _JUDGED_BY_SUMMARY))
    yield from (each for each in (*own, *others) if each.is_good and each.code not in doubted)


def described(overview: Overview, of_recording: Sequence[Check]) -> dict[str, Any]:
    """Returns the page's one list of checks, which begins with the summary's doubts."""
    found = (*overview.doubts, *_beyond_doubts(overview, of_recording))
    distinct = dict.fromkeys(each._replace(text=printable(each.text)) for each in found)
    return {
        "checks": [
            {"code": code, "isGood": is_good, "text": text} for code, is_good, text in distinct
        ],
        "fewestSamples": rules.FEWEST_SAMPLES,
        "margins": _margins(overview.figures.samples),
        "enoughSamples": rules.ENOUGH_SAMPLES,
    }
