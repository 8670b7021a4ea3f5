"""Scores predictions against a dataset. Only scoring a model imports torch."""
