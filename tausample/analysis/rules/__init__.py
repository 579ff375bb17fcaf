"""The rules behind every figure, on numpy columns. They need no pandas, for the run summary."""
