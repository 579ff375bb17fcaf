"""`--io`: bytes, time and bandwidth for each file."""
