"""Volumes over time, for one patient and as a table of many."""
