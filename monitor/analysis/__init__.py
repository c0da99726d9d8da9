"""Runs the detection pipeline incrementally: stored readings in, stored scores and events out."""
