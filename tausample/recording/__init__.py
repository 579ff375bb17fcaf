"""The on-disk format, as docs/internals/recording-format.md specifies it."""
