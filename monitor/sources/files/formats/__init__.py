"""Unpacks a file, and opens each format as a `Sheet`: a grid of cells."""
