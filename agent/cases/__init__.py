"""Training cases: from folders, or from what the node has kept."""
