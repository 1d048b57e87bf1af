"""The cohort's export, and the tables that a site adds to it."""
