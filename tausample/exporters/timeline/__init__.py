"""The formats for a `--trace` timeline."""
