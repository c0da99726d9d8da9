"""The forms of the Settings and Types pages."""
