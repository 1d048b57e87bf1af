"""Pull the patients of a list from the PACS."""
