"""What every layer may use. It knows neither DICOM nor the index."""
