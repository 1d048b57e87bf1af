"""Fetch a published model for `models get`. The running node uses none of this."""
