"""The messages of one inference step of a model, and what they cost."""
