"""`history` follows each curve through a series of runs."""
