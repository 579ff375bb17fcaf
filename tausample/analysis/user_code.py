"""Charges each node of the tree to the user's own code, and names that code as it was written.

The user's binaries are the executables, and the libraries that are neither support code nor
installed. An installed program, such as Debian's LAMMPS, is often a thin `main` in front of a
library, so the installed libraries that it calls directly count too. Where Python's frames are
known, the user's Python files take the interpreter's place.
"""

import functools
import re

import numpy as np

from tausample.analysis import support_code
from tausample.analysis.python import own_files
from tausample.analysis.rules import mpi_names
from tausample.catalog.binaries import GENERATED_CODE
from tausample.catalog.groups import Group
from tausample.columns.tables import Array
from tausample.profile.measurements import Measurements
from tausample.profile.tree import CONTEXT, TIMER, UNWIND, Site, Tree
from tausample.text import python_paths

NO_FRAME = -1
CODE_GROUPS = (Group.USER, Group.INLINED, Group.PYTHON, Group.LOOP, Group.FILE, Group.MODULE)
_MAIN_UNDER_TAU = "taupreload_main"  # the timer that tau_exec puts around main
_OWN_TIMERS = (Group.FUNCTION, Group.MANUAL, Group.PHASE)
# What compilers add to the name of a function's clone, or of the body of one of its regions.
_ADDED = re.compile(
    r" \[clone [^\]]*\]"
    r"|\.(_omp_fn|_omp_cpyfn|omp_outlined|omp_task_entry|DIR\.OMP|extracted|isra|constprop|part"
    r"|cold|lto_priv|localalias|llvm|__uniq|specialized|simdclone)(?![a-z])[\w.]*"
)


def _is_pythons_support(module: str) -> bool:
    return python_paths.is_interpreter(module) or python_paths.is_library(module)


def binaries(data: Measurements) -> set[str]:
    """Returns the paths of the executables, libraries and Python files of the user's code."""
    programs, sites = set(data.threads["executable"]), data.tree.sites
    python_files = {site.module for site in sites if site.group == Group.PYTHON}
    if python_files:
        programs = {each for each in programs if not python_paths.is_interpreter(each or "")}
    installed = set(filter(support_code.is_installed, programs))
    calls = {(sites[parent].module, site.module) for _, parent, site in data.tree.below_root()}
    behind_main = {module for caller, module in calls if caller in installed}

    def is_users(module: str) -> bool:
        if module.startswith("[") or module == "UNKNOWN":
            return module == GENERATED_CODE
        if python_files and _is_pythons_support(module):
            return False
        is_application = module in behind_main or not support_code.is_installed(module)
        return is_application and not support_code.is_library(module)

    native = {module for _, module in calls if module} - python_files
    return programs | set(filter(is_users, native)) | own_files.of_tree(data.tree)


def is_users_label(modules: set[str], site: Site) -> bool:
    """Whether a label names the user's code. TAU gives no binary where it has a source file."""
    is_in_binary = site.module in modules if site.module else bool(site.function or site.file)
    if site.group not in CODE_GROUPS or not is_in_binary:
        return False
    return site.group == Group.PYTHON or not (
        support_code.is_source(site.file or "") or support_code.is_function(site.function or "")
    )


@functools.cache
def _is_mpis(function: str | None, group: Group) -> bool:
    return bool(function and group != Group.PYTHON and mpi_names.api_of_function(function))


def frames(data: Measurements) -> Array:
    """For each node, the innermost frame of the user's code in its stack, or NO_FRAME.

    So the time of a library or of the kernel goes to the call that entered it. That of a function
    with no name goes to its caller in the same binary, if that has a name other than `main`.
    """
    sites = data.tree.sites
    is_users = functools.cache(functools.partial(is_users_label, binaries(data)))
    # An MPI that is linked statically is known only by the function through which it was entered.
    found, in_mpi = [NO_FRAME], [False]
    for node, parent, site in data.tree.below_root():
        begins_stack = site.kind in (TIMER, CONTEXT) or site.group == Group.CAUSE
        stays_in_mpi = in_mpi[parent] and site.module == sites[parent].module
        in_mpi.append(not begins_stack and (stays_in_mpi or _is_mpis(site.function, site.group)))
        if begins_stack:
            found.append(NO_FRAME)
        elif in_mpi[node] or not is_users(site) or _stands_for(found[parent], site, sites):
            found.append(found[parent])
        else:
            found.append(node)
    return np.array(found)


def _stands_for(frame: int, called: Site, sites: list[Site]) -> bool:
    """Whether the called code has no name, and its caller's says more than its address would."""
    if called.function or called.group != Group.USER or frame == NO_FRAME:
        return False
    caller = sites[frame]
    return caller.module == called.module and caller.function not in (None, "main", "MAIN__")


def timers(tree: Tree) -> Array:
    """For each node, the innermost timer of the user's code at or above it, or NO_FRAME.

    That is all that is known of a profile without stacks, such as most of TAU's.
    """
    found = [NO_FRAME]
    for node, parent, site in tree.below_root():
        is_own = site.kind == TIMER and site.group in _OWN_TIMERS
        found.append(node if is_own else found[parent])
    return np.array(found)


def without_additions(function: str) -> str:
    """Returns a function's name without what marks a compiler's clone, or a region's body."""
    return _ADDED.sub("", function)


def _source_name(tree: Tree, node: int) -> str | None:
    """Older versions of clang give a region's body no name, so it takes that of its caller."""
    own = tree.sites[node]
    while (site := tree.sites[node]).kind not in (TIMER, CONTEXT):
        if site.module == own.module and (name := without_additions(site.function or "")):
            return name
        node = tree.parents[node]
    return own.function


def as_written(tree: Tree, node: int) -> Site:
    """Returns the label of a node of the user's code, with the function's name as in the source.

    The body of an OpenMP region, and a compiler's clone, get the name of their function. Labels of
    the same line are equal, whether they were a sample, a caller, a wait or inlined.
    """
    site = tree.sites[node]
    if site.kind == TIMER:
        return site._replace(function="main") if site.function == _MAIN_UNDER_TAU else site
    if site.group == Group.PYTHON:
        return site._replace(kind=UNWIND)
    function = site.function and _source_name(tree, node)
    group = site.group if site.group in (Group.FILE, Group.MODULE) else Group.USER
    address = None if function else site.address
    return Site(UNWIND, group, function, site.file, site.line, site.module, address)
