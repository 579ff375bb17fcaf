"""One source for each kind of measurement. base.py defines a source; registry.py lists them."""
