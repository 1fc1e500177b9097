"""The programs whose traffic `model` can list."""
