"""Benchmarks of contours that are propagated to a later scan."""
