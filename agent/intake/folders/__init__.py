"""Read DICOM files from folders, hot folders and zip files."""
