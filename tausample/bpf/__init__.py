"""The BPF backend, which is the only part that needs privilege.

It takes descriptors and plain tables, and gives out plain events. It parses no binary, and opens no
path that a user names.
"""
