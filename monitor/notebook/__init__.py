"""Functions for notebooks, which the package `monitor` exports. See docs/reference/notebooks.md."""
