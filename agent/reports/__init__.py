"""Read-only records and charts, for commands and pages."""
