"""Facts about devices, their topology and their backends. No torch."""
