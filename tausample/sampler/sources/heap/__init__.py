"""`--memory`: allocations, leaks and the heap's peak."""
