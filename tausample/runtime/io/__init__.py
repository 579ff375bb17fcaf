"""The runtime's part of --io: wrappers of the C library in C, and the reader of their counts."""

# The feature's letter, TS_IO in layout.h. It is the request for the wrappers and the kind of the
# arena's section; its code is the kind of the feature's rows.
LETTER = "i"
