"""DICOM associations, and the node as a caller."""
