"""A soak repeats a sweep's cases for a long time, and checks every call."""
