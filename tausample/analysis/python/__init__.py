"""What a profile with Python frames says: whose files they are, native time, and imports."""
