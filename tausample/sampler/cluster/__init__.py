"""Many nodes: the ranks on each share a collector, and the collectors share a recording."""
