"""Shows a model's steps and their cost as sentences, tables and plots."""
