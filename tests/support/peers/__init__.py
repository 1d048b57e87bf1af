"""Servers and DICOM peers on loopback."""
