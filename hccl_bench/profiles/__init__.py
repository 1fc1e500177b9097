"""`profile` reads the collectives of an Ascend profile."""
