"""Samples, and the stacks that they are filed under."""
