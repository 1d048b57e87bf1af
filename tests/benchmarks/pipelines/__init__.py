"""Benchmarks of the built-in pipelines."""
