"""A job's stored result: its encodings and its preview."""
