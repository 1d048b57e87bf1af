"""Read DICOM files from folders, watched folders and zip files."""
