"""Side-by-side measurements against perf. docs/performance.md has the method and the figures."""
