"""Rigid and deformable registration."""
