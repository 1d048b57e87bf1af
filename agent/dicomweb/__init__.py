"""DICOM over HTTP (PS3.18): its messages, and the calls that the node makes."""
