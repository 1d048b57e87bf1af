"""The settings, their rules, and the installed pipelines."""
