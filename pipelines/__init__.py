"""The science: images with their geometry in, masks and findings out."""
