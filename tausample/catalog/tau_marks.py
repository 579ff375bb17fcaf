"""The metadata by which our exports in TAU's formats say what those have no place for."""

OUR_MARK = "tausample Export"
TRUE_RANK = "Rank"  # in the recording, since nodes are numbered afresh
NO_RANKS = "tausample Has No Ranks"
LAUNCHER = "tausample Launcher"
STREAM = "tausample Device Stream"
# The thread's rows `[kernel]` and `[page faults]` have no samples, although they have a call each.
KERNEL_ESTIMATED = "tausample Kernel Time Estimated"
PYTHON_ESTIMATED = "tausample Python Frames Estimated"
# These two are there only if the job had several MPI worlds.
WORLD = "MPI World"
WORLD_RANK = "MPI World Rank"
# As in "2,3". It is there only if the names of events have nodes in place of ranks.
RANKS_OF_NODES = "tausample Ranks of Nodes"
# No metadata, but the TAU group that the rows of Python frames have besides that of their kind.
PYTHON_GROUP = "TAU_PYTHON"
