"""The ways to start a recording, and what they share.

`run` on its own is `launch` and `launch_collector`. `run` as a rank of a job is `rank_start` and
`node_collector`, with `registration`. `record` is `attach`. Each drives a collector through
`lifecycle`.

`launch`, `rank_start` and all that they import at the top load no numpy, so that programs start
quickly. They import their collector's module after the fork.
"""
