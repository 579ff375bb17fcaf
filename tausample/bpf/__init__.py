"""The privileged core. It takes descriptors and plain tables, and gives out plain events."""
