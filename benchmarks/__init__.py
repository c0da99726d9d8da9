"""Measurements of the product's quality and speed. `python -m benchmarks` lists them."""
