"""The profile model and its views. It knows no file format."""
