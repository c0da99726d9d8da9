"""The sections of the Fleet page."""
