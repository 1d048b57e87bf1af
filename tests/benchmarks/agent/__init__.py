"""Benchmarks of the node."""
