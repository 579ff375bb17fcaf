"""The targets of `make fuzz`, on inputs that are mutated from fixed seeds."""

import random

import pytest
from fuzz.targets import TARGETS, accepts

pytestmark = pytest.mark.usefixtures("folder")

SLOW = {"recording": 60, "trace": 25, "tau-profile": 40, "tau-merged": 40}


@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_input_is_used_or_refused(name, request):
    if name == "daemon-requests":
        request.getfixturevalue("has_bpf")
    target, chance = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    with target.opened() as function:
        assert all(accepts(function, seed) for seed in seeds)
        inputs = [target.mutated(chance.choice(seeds), chance) for _ in range(SLOW.get(name, 300))]
        assert sum(accepts(function, data) for data in inputs) > len(inputs) // 10
