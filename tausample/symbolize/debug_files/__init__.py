"""Separate debug files: where they are looked for, and how they are downloaded."""
