"""The on-disk format, as docs/recording-format.md specifies it."""
