"""Store and index received objects, and record how they arrived."""
