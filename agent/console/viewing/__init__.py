"""The pictures of a job: its stored scan, cut into planes, with the outlines on them."""
