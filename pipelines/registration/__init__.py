"""Rigid and deformable registration, and whether a registration is sound."""
