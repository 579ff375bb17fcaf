"""TAU's own profile formats."""
