"""How the node is watched: its state, its metrics and its webhook."""
