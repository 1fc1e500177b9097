"""What a time means: the timing modes, when sampling stops, and the statistics of the samples."""
