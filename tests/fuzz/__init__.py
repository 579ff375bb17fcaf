"""Feeds our parsers with mutated input: under atheris in `make fuzz`, and seeded in the tests."""
