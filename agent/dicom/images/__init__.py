"""Sort a series' images into volumes and time series."""
