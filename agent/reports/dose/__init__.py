"""Dose-volume figures and their charts."""
