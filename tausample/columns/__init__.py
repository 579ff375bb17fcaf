"""Column tables and their statistics in plain numpy, for code that must not import pandas."""
