"""The list of the BPF backend's optional features.

To add one, write its programs in a header that programs/tausample.bpf.c includes, describe them
in a subclass of `Feature`, and list that here. The daemon and the collector need no change.
"""

from collections.abc import Collection
from typing import NamedTuple

from tausample.bpf.feature import Feature
from tausample.bpf.heap import HeapFeature
from tausample.bpf.io.feature import IoFeature
from tausample.bpf.kernel.feature import KernelFeature


class Listed(NamedTuple):
    """A feature, and whether the daemon may load it for a user without privilege.

    That is safe only if its programs reach every task through `observed` (programs/identity.h),
    and give out nothing about other tasks and no kernel address.
    """

    feature: type[Feature]
    daemon_serves: bool


FEATURES = (
    Listed(IoFeature, daemon_serves=True),
    Listed(HeapFeature, daemon_serves=True),
    Listed(KernelFeature, daemon_serves=True),
)


def named(names: Collection[str]) -> list[type[Feature]]:
    """Returns the features with these names, in the list's order.

    Raises ValueError for a name that is not listed.
    """
    if unknown := set(names) - {each.feature.name for each in FEATURES}:
        raise ValueError(f"there is no BPF feature called {min(unknown)}")
    return [each.feature for each in FEATURES if each.feature.name in names]
