"""The background process that keeps dose-volume figures up to date."""
