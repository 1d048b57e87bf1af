"""Open jobs, change their states, and record retries and storage commitment."""
