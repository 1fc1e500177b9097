"""Screening a cluster: `diagnose` and `accept`, and the state that they give each host."""
