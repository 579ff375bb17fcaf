"""The runtime's part of --memory: the allocator's wrappers in C, and the reader of their tables."""

# The feature's letter, TS_HEAP in layout.h. It is the request for the wrappers, the kind of the
# arena's section and the detail of the trace's levels; its code is the kind of the feature's rows.
LETTER = "h"
