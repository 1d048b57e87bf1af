"""Read RT Dose and RT Plan objects, add up doses, and sample them within an ROI."""
