"""A profile's stacks by function, from `main` down, with the insides of libraries folded."""

import functools
import os
from collections.abc import Collection
from typing import NamedTuple

from tausample.analysis import code_kinds, functions, user_code
from tausample.analysis.python import entries, imports
from tausample.analysis.rules import hot_spots, mpi_names
from tausample.catalog import estimates
from tausample.catalog.groups import Group
from tausample.profile import start_up
from tausample.profile.measurements import Measurements
from tausample.profile.tree import SAMPLE, STACK_CUT, TIMER, UNWIND, Site
from tausample.text.cpp_names import in_brief, spellings

_IMPORT = Site(UNWIND, Group.NOTE, "[import]")  # stands for the frames of Python's import system


class Frame(NamedTuple):
    """One frame of a stack."""

    site: Site  # as the profile has it, with its line
    label: Site  # equal for all frames of one function
    name: str  # by which a timer or a call site knows the function
    owner: str  # one of `code_kinds.OWNERS`
    is_open: bool  # it is the user's code, or of a library that is not folded
    is_shown: bool  # it is open, or the call by which open code entered a library


class Stack(NamedTuple):
    """The frames of a sample or wait, outermost first."""

    frames: tuple[Frame, ...] = ()
    is_whole: bool = False  # it begins at `main` or at a thread's start routine


def bare_name(site: Site) -> str:
    """Returns a function's name in the form on which timers, frames and call sites agree."""
    if not site.function:
        place = "" if site.address is None else f"+{site.address:#x}"
        return os.path.basename(site.module or "UNKNOWN") + place
    if site.group == Group.PYTHON:
        return site.function
    symbol = functions.lasting_name(site._replace(kind=UNWIND, group=Group.USER))
    return spellings(symbol)[-1].rstrip("_")


def _library_call(function: str, api: Group) -> Site:
    name = mpi_names.public_name(function)
    if name.startswith("mpi_"):  # Fortran's
        name = "MPI_" + name.removeprefix("mpi_").rstrip("_").capitalize()
    return Site(UNWIND, api, name)


def function_label(site: Site) -> Site:
    """Returns the label that all of a function's frames, and its timer, have in common."""
    if site.traits.api:
        return Site(UNWIND, site.group, site.function)
    if not site.function:
        return Site(UNWIND, Group.USER, module=site.module, address=site.address)
    if site.group == Group.PYTHON:
        return Site(UNWIND, Group.PYTHON, site.function, module=site.module)
    name = in_brief(functions.lasting_name(site._replace(kind=UNWIND, group=Group.USER)))
    if name.startswith("operator()") and site.file:  # an inlined lambda's scope is not known
        name += f" in {os.path.basename(site.file)}"
    return Site(UNWIND, Group.USER, name.removesuffix("._omp_fn"), module=site.module)


def _label(site: Site, owner: str, is_in_own_binary: bool) -> Site:
    if site.group == Group.NOTE:
        return Site(UNWIND, Group.NOTE, site.function)
    if owner == "kernel":
        is_estimate = hot_spots.is_kernel_estimate(site)
        return Site(UNWIND, Group.KERNEL, estimates.PAGE_FAULTS if is_estimate else site.function)
    if owner == "MPI" and (api := mpi_names.api_of_function(site.function or "")):
        return _library_call(site.function or "", api)
    if is_in_own_binary:
        return function_label(site)
    if imports.is_import_system(site):
        return _IMPORT
    if not site.function:
        return Site(UNWIND, Group.MODULE, module=site.module)
    site = site._replace(function=entries.without_cythons_scopes(site.function))
    return function_label(site)._replace(group=Group.LIBRARY)


def of_nodes(data: Measurements, unfolded: Collection[str] = ()) -> list[Stack]:
    """Returns each node's stack. `unfolded` has the paths of libraries whose insides are shown."""
    own_binaries = {None, *user_code.binaries(data), *unfolded}

    @functools.cache
    def frame_of(site: Site, owner: str, is_users: bool, follows_open: bool) -> Frame:
        is_open = is_users or site.module in unfolded
        is_in_own_binary = site.module in own_binaries
        # `user_code` counts a function with no name as a part of its caller.
        is_part = is_in_own_binary and not (site.function or is_open)
        return Frame(
            site=site,
            label=_label(site, owner, is_in_own_binary),
            name=bare_name(site),
            owner=owner,
            is_open=is_open or (is_part and follows_open),
            is_shown=is_open or (follows_open and not is_part),
        )

    owners = [code_kinds.OWNERS[each] for each in code_kinds.owners(data).tolist()]
    user_frames, is_start_up = user_code.frames(data).tolist(), start_up.frames(data.tree).tolist()
    found = [Stack()]
    for node, parent, site in data.tree.below_root():
        frames, is_whole = found[parent]
        if site.kind == TIMER or start_up.is_above_stack(site):
            found.append(Stack())
        elif is_start_up[node] or (is_whole and not frames and _starts_cpp_thread(site)):
            found.append(Stack(is_whole=True))
        else:
            follows_open = not frames or frames[-1].is_open or is_cut(frames[-1])
            if not follows_open and (behind := _past_relay(frames, site)):
                frames, follows_open = behind, True
            is_main = not frames and site.function == "main" and site.kind == UNWIND
            is_main |= not frames and site.group == Group.PYTHON
            frame = frame_of(site, owners[node], user_frames[node] == node, follows_open)
            found.append(Stack((*frames, frame), is_whole or is_main))
    return found


def _past_relay(frames: tuple[Frame, ...], callee: Site) -> tuple[Frame, ...] | None:
    """Returns the frames with their last call into a library hidden, if `callee` says more."""
    if not entries.is_plain(callee):
        return None
    at = max((at for at, frame in enumerate(frames) if frame.is_shown), default=0)
    if frames[at].is_open or not entries.is_relay(frames[at].site, callee):
        return None
    return (*frames[:at], frames[at]._replace(is_shown=False), *frames[at + 1 :])


def _starts_cpp_thread(site: Site) -> bool:
    is_library = "/include/c++/" in (site.file or "") or bare_name(site).startswith("std::")
    return is_library and site.kind != SAMPLE


def is_cut(frame: Frame) -> bool:
    """Whether a frame is the note that stands for the callers which unwinding did not reach."""
    return frame.label.group == Group.NOTE and (frame.label.function or "").startswith(STACK_CUT)
