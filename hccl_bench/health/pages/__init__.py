"""A diagnosis and an acceptance in words and pages."""
