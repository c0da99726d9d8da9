"""Renames, merges, retires and deletes devices and signals, and deletes spans of readings.

A change that cannot be undone has a `describe_*` function, which validates it and lists its effects for confirmation.
"""
