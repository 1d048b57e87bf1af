"""Decide who drew a received structure set, and what it is used for."""
