"""Read the structures of an RTSTRUCT or a SEG, and turn them into masks."""
