"""Finding changes between runs: `compare` and `history`."""
