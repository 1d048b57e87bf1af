"""How well the node's contours agree with clinicians'."""
