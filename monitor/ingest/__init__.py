"""Moves readings from files, HTTP posts and sources into storage, and removes them again by undo and retention.

Every path into storage ends in `staging.store_batches`.
"""
