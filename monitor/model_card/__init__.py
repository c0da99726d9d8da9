"""The model card: what the analysis has learned about a device, and what an engineer should correct."""
