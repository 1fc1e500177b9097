"""`compare` says whether one set of runs is slower than another."""
