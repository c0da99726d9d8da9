"""Benchmarks of what is learned from verdicts. `experiment` holds what `quality` and `replay` share."""
