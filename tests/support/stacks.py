"""Questions about a stack, which is a tuple of function names from the root down."""


def name_of(frame):
    return frame.function if isinstance(frame.function, str) else "?"


def is_whole(stack):
    return not stack[0].startswith("[stack cut")


def has_run(stack, *names):
    return any(stack[at : at + len(names)] == names for at in range(len(stack)))
