"""The ways in which images reach the archive."""
