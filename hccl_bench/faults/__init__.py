"""What HCCL's errors and logs, and the readings of the vendor's tools, say about a fault."""
