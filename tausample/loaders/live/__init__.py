"""Follows a recording while it grows, and loads its last seconds as a profile of their own."""
