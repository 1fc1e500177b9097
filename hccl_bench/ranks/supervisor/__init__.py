"""A supervisor starts and watches the workers of one host."""
