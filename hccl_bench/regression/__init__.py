"""`compare` and `history` find changes between runs."""
