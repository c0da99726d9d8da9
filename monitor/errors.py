"""Exceptions whose message is meant for users."""

from collections.abc import Sequence
from typing import NamedTuple


class FieldError(NamedTuple):
    """What is wrong with one entered value."""

    path: tuple[str, ...]  # the names of the argument or the setting, outermost first
    cause: str


class Refusal(Exception):
    """A request that cannot be met. The message names the cause and the fix, and is shown without a traceback."""

    def __init__(self, message: str = "", *, field: str = "", field_errors: Sequence[FieldError] = ()) -> None:
        """A form shows `message` beside its field `field`, or else each of `field_errors` beside its own."""
        super().__init__(message)
        self.field_errors = [FieldError((field,), message)] if field else list(field_errors)


class DatabaseUnavailableError(Refusal):
    """The database cannot be reached or written to at the moment."""


class NotFoundError(Refusal):
    """The request names something that does not exist."""


class ForbiddenError(Refusal):
    """The user's role does not permit the action."""
