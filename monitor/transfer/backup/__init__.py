"""Backup of a complete database to one file, and its restore, for SQLite and Postgres alike."""
