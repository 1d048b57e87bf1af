"""Facts about a series, the rules over them, and the verdict that follows."""
