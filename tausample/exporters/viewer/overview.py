"""The summary as the page holds it, in the report's words. `static/overview_card.js` shows it."""

from collections.abc import Iterator
from typing import Any

from tausample.analysis.findings.finding import Finding
from tausample.analysis.overview.hot_functions import STACKLESS_KERNEL
from tausample.analysis.overview.overview import Overview
from tausample.exporters.summary import python_words, words
from tausample.exporters.viewer.links import Links
from tausample.profile.tree import Site
from tausample.text.printable import printable

_MOST_FUNCTIONS = 8


def linked_sites(overview: Overview) -> Iterator[Site]:
    """Yields the code that the findings, the hottest functions and the imports lead to."""
    yield from (finding.cause for finding in overview.findings if finding.cause)
    yield from (hot.site for hot in overview.hot_functions[:_MOST_FUNCTIONS])
    details = (detail for part in python_words.parts(overview) for detail in part.details)
    yield from (detail.line for detail in details if detail.line)


def _finding(finding: Finding, overview: Overview, links: Links) -> dict[str, Any]:
    return {
        "gain": words.gain(finding, overview),
        "subject": words.subject(finding),
        "explanation": printable(f"{finding.message} {finding.evidence}"),
        "advice": printable(finding.advice),
        "link": links.to(finding.cause),
    }


def _efficiency(overview: Overview) -> dict[str, Any] | None:
    if not (efficiency := overview.efficiency) or not words.is_parallel(efficiency):
        return None
    return {
        "span": words.efficiency_span(efficiency),
        "products": [[name, words.factors(each)] for name, each in words.efficiencies(efficiency)],
    }


def _python(overview: Overview, links: Links) -> dict[str, Any]:
    parts = [
        {
            "name": part.name,
            "share": f"{part.share:.1%}",
            "time": words.seconds(part.seconds),
            "details": [{"text": text, "link": links.to(line)} for text, line in part.details],
        }
        for part in python_words.parts(overview)
    ]
    return {"python": {"title": python_words.title(overview), "parts": parts}} if parts else {}


def described(overview: Overview, links: Links) -> dict[str, Any]:
    """Returns the summary as JSON's types."""
    return {
        "findings": [_finding(finding, overview, links) for finding in overview.findings],
        "noFindings": words.no_findings(overview),
        "parts": [
            {"name": name, "share": share, "shown": f"{share:.1%}", "remark": remark}
            for name, share, remark in words.parts(overview)
        ],
        **_python(overview, links),
        "efficiency": _efficiency(overview),
        "sampledOn": overview.sampled_on and printable(overview.sampled_on),
        "functions": [
            {
                "share": f"{hot.share:.1%}",
                "time": "" if overview.sampled_on else words.seconds(hot.seconds),
                "name": words.hot_function(hot),
                "link": links.to(None if hot.site == STACKLESS_KERNEL else hot.site),
            }
            for hot in overview.hot_functions[:_MOST_FUNCTIONS]
        ],
    }
