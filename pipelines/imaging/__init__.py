"""Geometry, sampling, morphology and scores, and the device that computes them."""
