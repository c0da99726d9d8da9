"""Data that leaves or enters as files: exports, label and tag imports, the period report, and backups."""
