"""STOW-RS as a way in."""
