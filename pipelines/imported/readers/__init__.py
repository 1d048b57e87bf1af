"""Read a foreign model into a recipe and tensors. Nothing in it is executed or imported."""
