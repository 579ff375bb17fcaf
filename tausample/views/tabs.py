"""The views that the page shows as tabs of tables."""

from tausample.exporters.viewer.sections import MOST_ROWS, Tab
from tausample.profile.measurements import Measurements
from tausample.views import VIEWS
from tausample.views.request import NothingToShow, Request

_LEAST_SHARE = 0.005  # as in `report`


def tabs_of(data: Measurements) -> list[Tab]:
    """Returns a tab for each view that is meant for the page and has a table for this profile."""
    request, found = Request(data=data, limit=MOST_ROWS, least_share=_LEAST_SHARE), []
    for view in VIEWS:
        if view.tab is None:
            continue
        try:
            sections = list(view.module.sections(request))
        except NothingToShow:
            continue
        if any(section.rows for section in sections):
            found.append(Tab(view.name, view.tab, sections))
    return found
