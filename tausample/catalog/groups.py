"""The groups of timers and frames, and one table of what sets each group apart."""

import enum
from typing import NamedTuple


class Group(enum.StrEnum):
    """What sort of timer or frame a node of the call tree is. A context has its timer's group."""

    # Of timers.
    APPLICATION = "application"  # the root, which lasts as long as its thread
    FUNCTION = "function"
    MPI = "mpi"
    SHMEM = "shmem"
    LIBRARY = "library"  # a function that `tausample wrap` has wrapped
    MANUAL = "manual"
    PHASE = "phase"
    OPENMP = "openmp"
    # In TAU's profiles with cut call paths: all the calls of a timer that has several callers. It
    # holds the callees that cannot be shared out among those.
    ANY_CALL = "any call"
    # Of frames.
    USER = "user"
    INLINED = "inlined"
    PYTHON = "python"
    LOOP = "loop"
    FILE = "file"  # all of a source file, at that resolution
    MODULE = "module"  # all of a binary, at that resolution
    CAUSE = "cause"  # why a thread waited; the frames of the wait's stack lie beneath it
    # Of both.
    KERNEL = "kernel"
    NOTE = "note"  # a remark, such as "[stack cut: ...]", which names no code


class Traits(NamedTuple):
    """How the members of a group are named and exported."""

    is_call: bool = False  # a library's function, which TAU names as in "MPI_Send()"
    api: str | None = None  # the name of the communication library that it belongs to
    is_named_by_program: bool = False  # so its name is no symbol, and is never tidied up
    is_named_by_position: bool = False  # by its file or line, and not by a function
    tau_group: str = "TAU_DEFAULT"  # of a timer for which the program gave none
    otf2_paradigm: str = "NONE"
    otf2_role: str = "FUNCTION"  # unless its name tells more


# A recording's timer groups are keys too, as they have the same values.
TRAITS: dict[str, Traits] = {
    Group.APPLICATION: Traits(tau_group="TAU_UTILITY"),
    Group.FUNCTION: Traits(otf2_paradigm="COMPILER"),
    Group.MPI: Traits(is_call=True, api="MPI", tau_group="MPI", otf2_paradigm="MPI"),
    Group.SHMEM: Traits(is_call=True, api="OpenSHMEM", tau_group="SHMEM", otf2_paradigm="SHMEM"),
    Group.LIBRARY: Traits(is_call=True, otf2_role="WRAPPER"),
    Group.MANUAL: Traits(is_named_by_program=True, otf2_paradigm="USER", otf2_role="CODE"),
    Group.PHASE: Traits(is_named_by_program=True, otf2_paradigm="USER", otf2_role="CODE"),
    Group.OPENMP: Traits(otf2_paradigm="OPENMP"),
    Group.ANY_CALL: Traits(),
    Group.USER: Traits(),
    Group.INLINED: Traits(),
    Group.PYTHON: Traits(),
    Group.LOOP: Traits(is_named_by_position=True, otf2_role="LOOP"),
    Group.FILE: Traits(is_named_by_position=True),
    Group.MODULE: Traits(is_named_by_position=True),
    Group.CAUSE: Traits(otf2_role="ARTIFICIAL"),
    Group.KERNEL: Traits(tau_group="TAU_KERNEL"),
    Group.NOTE: Traits(otf2_paradigm="MEASUREMENT_SYSTEM", otf2_role="ARTIFICIAL"),
}
