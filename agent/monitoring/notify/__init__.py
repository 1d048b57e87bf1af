"""Tell people and the webhook of work that waits. No message names a patient."""
