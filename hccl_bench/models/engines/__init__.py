"""An engine is a program whose traffic `model` can list."""
