"""What the node keeps: files, their index, and the site's models."""
