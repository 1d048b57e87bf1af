"""How the node is watched: its state, its metrics, and its messages to people and programs."""
