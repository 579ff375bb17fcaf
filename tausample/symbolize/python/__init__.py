"""CPython's frames: recognising an interpreter, walking its stacks, and naming their lines."""
