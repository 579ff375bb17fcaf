"""Names for functions that stay the same from one build to the next."""

import os
import re

from tausample.catalog.groups import Group
from tausample.profile.tree import APPLICATION, TIMER, Site
from tausample.text import python_paths

WAIT = "wait"
OUTSIDE_TIMERS = (TIMER, APPLICATION.function)
_CLONE = re.compile(
    r" \[clone [^\]]*\]"
    r"|(\.(isra|constprop|part|cold|lto_priv|localalias|clone|llvm|__uniq|specialized|simdclone)"
    r"(\.\d+)*)+(?=$|\.)"
    # Regions are numbered through the file, so that adding one renames the others.
    r"|(?<=\._omp_fn)\.\d+|(?<=omp_outlined)(\.\.?\d+)+$|(?<=omp_outlined_debug__)\.\d+$"
)


def library_name(module: str) -> str:
    """Returns a binary's file name without its folder and version."""
    return re.sub(r"(-\d+\.[\d.]+)?\.so(\.[\d.]*)?$", ".so", os.path.basename(module))


def lasting_name(site: Site) -> str:
    """Returns a name for a node label that a rebuild does not change.

    It has no line, no address, and none of the suffixes that compilers give to a function's clones.
    """
    if not site.function:
        binary = (
            os.path.basename(site.file) if site.file else library_name(site.module or "UNKNOWN")
        )
        return f"[{binary}]" if site.group in (Group.FILE, Group.MODULE) else f"UNRESOLVED {binary}"
    if site.group == Group.PYTHON:
        # Many files have a `<module>` or a `<lambda>`, and libraries share names with the user.
        path = site.module or ""
        is_common = site.function.startswith("<") or python_paths.is_library(path)
        return f"{site.function} ({python_paths.short_path(path)})" if is_common else site.function
    if site.group == Group.CAUSE:
        return f"[{site.kind.upper()}] {site.function}"
    if site.kind == TIMER and site.group == Group.KERNEL:
        return f"[KERNEL] {site.function}"
    is_chosen_name = site.kind == TIMER and site.traits.is_named_by_program
    name = site.function if is_chosen_name else _CLONE.sub("", site.function)
    return f"{name}()" if site.traits.is_call else name
