"""A model's steps and their cost in words, tables and plots."""
