"""Cameras, points and normals, in numpy. docs/conventions.md gives the axes and units."""
