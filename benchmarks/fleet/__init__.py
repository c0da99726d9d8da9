"""Faults that only a comparison between sisters finds."""
