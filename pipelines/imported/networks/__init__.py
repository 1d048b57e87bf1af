"""The networks of imported models, and the layers that they are made of."""
