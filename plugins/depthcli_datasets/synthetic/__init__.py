"""Rooms that are rendered from a seed."""
