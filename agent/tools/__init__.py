"""The work of the one-off commands: run, export, evaluate, check and commission."""
