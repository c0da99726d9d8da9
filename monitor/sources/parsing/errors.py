"""The error that every parser raises."""


class InvalidReadingError(ValueError):
    """A reading or message is invalid. The text is a noun phrase without the value, as rejections are counted by it."""
