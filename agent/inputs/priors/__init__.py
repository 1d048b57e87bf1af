"""Find and load a patient's earlier scans and their contours."""
