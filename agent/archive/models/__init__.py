"""The site's models, their approval and their commissioning reports."""
