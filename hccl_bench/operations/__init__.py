"""What can be measured. Each operation owns its sizes, buffers, call, check and metrics. Loads without torch."""
