"""The Pydantic models of all settings. `storage.settings` stores their values and history."""
