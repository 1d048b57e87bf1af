"""The outbox, and its channels to destinations."""
