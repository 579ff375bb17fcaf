"""The advice for samples without a name fits the code that they are in."""

import pytest

from tausample.analysis.rules import trust
from tausample.analysis.rules.hot_spots import SampledFunctions
from tausample.catalog.groups import Group
from tausample.profile.tree import SAMPLE, Site


@pytest.mark.parametrize(
    ("module", "advice", "not_advised"),
    [("[generated code]", "perf-PID.map", "debug"), ("/bin/stripped", "debug", "perf-PID.map")],
)
def test_debug_files_are_advised_only_for_code_in_files(module, advice, not_advised):
    functions = SampledFunctions()
    functions.add(Site(SAMPLE, Group.USER, None, module=module), count=10, time=10)
    text = trust.of_names(functions).text
    assert advice in text and not_advised not in text
