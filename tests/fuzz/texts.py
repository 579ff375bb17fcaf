"""The small languages that users and sites write in."""

import json
from pathlib import Path

import numpy as np

from tausample.daemon import policy, protocol
from tausample.exporters.viewer import layouts
from tausample.profile import derived
from tausample.sampler.settings import select_file, tau_settings
from tausample.sampler.settings.select_file import Candidate
from tausample.sampler.settings.text_files import read_text

SELECT_WORDS = (
    *("#", "?", "*", '"', "(", ")", "<", ">", ",", " ", "=", "\n", "\\", " [{", " C", "operator"),
    *(
        "const ",
        "(const ",
        ", std::less<",
        "_t",
        "loops ",
        "routine=",
        "[abi:",
        "BEGIN_EXCLUDE_LIST",
    ),
)
CONF_WORDS = (*"=#\"':,|\\$~ \n<>", "${", "export ", "TAU_SELECT_FILE", "TAU_PROFILE", "cycles")
LAYOUT_WORDS = (*"+-*/^(),= \n.e", "metadata(", "max(", "pi()", "x0", "BEGIN_VIZ=", "END_VIZ")
EXPRESSION_WORDS = (*"+-*/()=_. \n#\\", "**", "_1", "1j", "True", "'", " if ", "TIME", "not ")
POLICY_WORDS = (*"[]{}=\"',.\n", "true", "decoder_user", "kprobes", "root", "\\u0000", "1979-05-27")

METRICS = ["page-faults", "msr/tsc/", "cycles", "instructions"]
EXPRESSIONS = [b"IPC", b"rate % = page-faults / TIME", b"-(msr/tsc/ + 2.5e3) ** 2 * cycles - 1"]
_CANDIDATES = [
    Candidate("solve_", "/src/a.f90", is_fortran=True),
    Candidate("main", "/src/lib/a.c"),
    Candidate("int ns::dot<int>(std::vector<int, std::allocator<int> > const&, unsigned long)"),
    Candidate("[TAG] step [{a.c} {3}]", is_by_hand=True),
]


def _written(data):
    (path := Path("input")).write_bytes(data)
    path.chmod(0o644)
    return path


def select(data):
    chosen = select_file.read(_written(data))
    for candidate in _CANDIDATES:
        assert not (chosen.admits(candidate) and chosen.excludes(candidate))
    list(chosen.on_unused_entries())


def tau_conf(data):
    options = tau_settings.to_options(tau_settings.find([], {"TAU_CONF": str(_written(data))}, []))
    assert options.sample_period > 0
    json.dumps([options.presentation, options.metadata], allow_nan=False)


def layout(data):
    """Each expression's steps leave one value on the stack."""
    for each in layouts.parse(read_text(_written(data), "layout file").split("\n"), "input"):
        json.dumps(each, allow_nan=False)
        for _, steps in each.assignments:
            depths = np.cumsum([1 - step[2] if step[0] == "call" else 1 for step in steps])
            assert depths.min() == depths[-1] == 1


def expression(data):
    column = derived.parse(data.decode(errors="surrogateescape"), METRICS)
    values = column.of(dict.fromkeys([derived.TIME, *METRICS], np.array([0, 1, -3, 1 << 62])))
    assert values.shape == (4,) and values.dtype == float and not np.isinf(values).any()


def site_policy(data):
    """What is accepted reaches a client unchanged."""
    found = policy.read(_written(data))
    assert protocol.decode(protocol.encode(found), policy.Policy) == found
