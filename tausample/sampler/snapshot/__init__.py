"""Every thread's present stack, for `tausample stacks`."""
