"""The calls of mathematical functions that -O2 replaces with a few instructions."""

import re

import numpy as np

from tausample.analysis.code.builds import Family
from tausample.columns.tables import Array
from tausample.profile.tree import SAMPLE, Tree

# These are inlined for any x86-64 processor, and without -ffast-math.
_BY_ALL = "sqrt|fabs|copysign"
_INLINED = {
    Family.GNU: f"{_BY_ALL}|floor|ceil|trunc|rint",
    Family.LLVM: f"{_BY_ALL}|fmin|fmax",
}


def calls(tree: Tree, module: str, family: Family) -> Array:
    """Marks the samples in such functions, where code in `module` has called them.

    The C library has several names for each, such as sqrtf32, __sqrt_finite and __floor_sse41.
    """
    names = _INLINED.get(family, _BY_ALL)
    form = re.compile(rf"(__|__ieee754_)?({names})(f|f32x?|f64)?(_finite|_sse41|_c)?")
    is_inside = np.zeros(len(tree), bool)
    for node, parent, site in tree.below_root():
        if site.module != module and (is_inside[parent] or tree.sites[parent].module == module):
            is_inside[node] = bool(form.fullmatch(site.function or ""))
    return np.asarray(is_inside & tree.is_kind(SAMPLE))
