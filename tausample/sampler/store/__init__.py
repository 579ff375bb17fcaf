"""What the sources write into: ids for stacks and timers, the slice's tables, and the files."""
