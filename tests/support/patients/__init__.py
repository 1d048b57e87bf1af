"""Scans, contours and doses of generated and of real patients."""
