"""Receive DICOM objects over HTTP, by STOW-RS."""
