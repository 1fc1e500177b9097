"""`profile` says from an Ascend profile why its communication is slow."""
