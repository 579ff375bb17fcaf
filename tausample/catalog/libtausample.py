"""Notes that the runtime makes inside the program. Its C function note() takes these codes."""

from tausample.catalog.notes import NoteKind

SANDBOX = NoteKind(
    "libtausample.sandbox",
    "The program entered a seccomp sandbox, where the runtime makes no system call. Its timers go "
    "on, but new call paths and message sizes may be missing.",
)
TOO_MANY_TASK_KINDS = NoteKind(
    "libtausample.too_many_task_kinds",
    "The program has too many kinds of OpenMP task. The rest are not timed.",
)
OTHER_OMPT_TOOL = NoteKind(
    "libtausample.other_ompt_tool",
    "The program has an OMPT tool of its own, and OpenMP serves only one. Its regions are "
    "sampled but not timed.",
)
AMBIGUOUS_LAZY_BINDING = NoteKind(
    "libtausample.ambiguous_lazy_binding",
    "A library was opened with RTLD_LAZY while unlike libraries define its MPI, OpenMP or TAU "
    "functions. Its first call of each may lack a timer or a size. LD_BIND_NOW=1 mends that.",
)
DLMOPEN = NoteKind(
    "libtausample.dlmopen",
    "The program opens libraries with dlmopen. Nothing that they call, such as MPI or OpenMP, is "
    "measured.",
)
TOO_MANY_REDIRECTS = NoteKind(
    "libtausample.too_many_redirects",
    "The program has too many calls to redirect. Those of its later libraries are not timed.",
)
REDIRECT_REFUSED = NoteKind(
    "libtausample.redirect_refused",
    "The kernel did not let some of the program's calls be redirected, so those are not timed.",
)
