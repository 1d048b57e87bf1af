"""Training cases, from folders or from the archive, and how a run is set up."""
