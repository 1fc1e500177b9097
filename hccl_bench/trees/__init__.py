"""`algorithm` proves an algorithm tree, and counts its traffic."""
