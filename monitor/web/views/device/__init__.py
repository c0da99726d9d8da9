"""The views of the Device page."""
