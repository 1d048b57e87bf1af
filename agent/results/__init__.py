"""Put a job's structure set together, and store it as DICOM objects with a preview."""
