"""Storage commitment on the node's own port."""
