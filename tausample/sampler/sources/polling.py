"""How often to read buffers that a program fills, and that cannot wake the collector."""

SHORTEST_INTERVAL, _LONGEST_INTERVAL = 4_000_000, 50_000_000


def next_interval(interval: int | None, share_filled: float) -> int:
    """Returns the next interval, from the share of the fullest buffer that the last one filled.

    It aims at an eighth of that buffer, and slows down only gradually.
    """
    factor = min(1 / 8 / max(share_filled, 1e-9), 1.5)
    return min(max(int((interval or 0) * factor), SHORTEST_INTERVAL), _LONGEST_INTERVAL)
