"""The profile as pandas tables, for Python programs and notebooks."""
