"""`Rejection`: a count of received values that were not stored, with their cause."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rejection:
    cause: str  # a noun phrase that contains no value, so that rejections can be summed by it
    count: int
    example: str  # ready to be shown

    def __str__(self) -> str:
        return f"Set aside {self.count:,} ({self.cause}), such as {self.example}."


Note = str | Rejection  # a message for the user
