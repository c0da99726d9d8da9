"""The tabs of the Tuning page."""
