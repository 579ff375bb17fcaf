"""The parts of `tausample top`: what it follows, where it shows that, and the loop between."""
