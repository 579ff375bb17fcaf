"""What the commands print besides reports: messages, the run summary and stack snapshots."""
