"""Detectors that compare each signal's error with its daily maximum errors in training, and so share one scale."""
