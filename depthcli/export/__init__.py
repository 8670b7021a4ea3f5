"""Models in formats that run without torch."""
