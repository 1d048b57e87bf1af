"""Reasons to hold a result that lie in its input: arrival, headers and identity."""
