"""Finds the line of an OpenMP region or barrier that its function ends with, in a tail call."""

import functools

from tausample.catalog import openmp
from tausample.recording import schema
from tausample.sampler.processes import address_space
from tausample.sampler.processes.address_space import AddressSpace
from tausample.symbolize.binary import Binary
from tausample.symbolize.machine_code import tail_calls

_RUNTIME_FUNCTIONS = ("__kmp", "GOMP_")  # which a program may have linked statically


@functools.lru_cache(1 << 12)
def _distance(binary: Binary, site: int) -> int:
    function = tail_calls.called_before(binary, site)
    if function is None or (function.symbol or "").startswith(_RUNTIME_FUNCTIONS):
        return 0
    return tail_calls.place_in(binary, function) + 1 - site


def corrected(space: AddressSpace, timer: schema.Timer, site: int) -> int:
    """Returns a timer's call site, moved into the function that a tail call has left.

    The site is a return address. After a tail call that lies in the function's caller, where it
    would give the regions of several functions one name. A lock's is left there: a function that
    only takes a lock says less than its caller does.
    """
    if not timer.name.startswith((openmp.PARALLEL_REGION, openmp.SYNC_PREFIX)):
        return site
    mapping = address_space.find(space.mappings, site)
    if not (mapping and mapping.file.binary):
        return site
    return site + _distance(mapping.file.binary, mapping.own_address(site))
