"""Python frames: the maps and the records of programs/python/."""
