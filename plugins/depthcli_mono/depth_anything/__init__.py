"""Depth Anything (Yang et al., 2024), from the hub's files, on this package's own DINOv2."""
