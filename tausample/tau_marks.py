"""The metadata by which our exports in TAU's formats say what those have no place for."""

OUR_MARK = "tausample Export"
TRUE_RANK = "Rank"
NO_RANKS = "tausample Has No Ranks"
LAUNCHER = "tausample Launcher"
