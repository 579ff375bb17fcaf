"""Python frames: which processes have an interpreter, and the stacks that it is part of."""
