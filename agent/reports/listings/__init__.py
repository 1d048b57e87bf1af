"""Lists of jobs, series, baselines and audit entries."""
