"""Compares devices that are built alike. docs/reference/sisters.md describes the method.

Each week, every device stores a `Sample` of its recent hours. `compare_week` groups the samples into types and gives
each device a `Comparison`. `score_with_sisters` applies it to the device's own hours, so no device waits for another.
"""
