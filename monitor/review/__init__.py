"""User actions on events: verdicts, manual edits, and suppressions."""
