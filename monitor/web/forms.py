"""Shows why a form was refused: each error beside its field, with the field's label and the entered value."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from monitor.errors import FieldError, Refusal
from monitor.web.page_text import format_setting_path, list_named_settings, rewrite_for_page
from monitor.web.templating import render_macro, render_notice

_MAX_TABLE_MEGABYTES = 100


@dataclass(frozen=True)
class _Field:
    label: str
    value_text: str  # empty for a secret, and for a value that has no short text
    container: DeltaGenerator


class Form:
    """The fields of one form or dialog in the current run, by the names that a `Refusal` uses for them.

    An error that neither names a field nor quotes its value belongs to `default_field`. `outcome` is shown at the
    position of `show_errors`; a form that only previews has none.
    """

    def __init__(self, default_field: str = "", outcome: str = "Nothing was saved.") -> None:
        self._default_field, self._outcome = default_field, outcome
        self._fields: dict[str, _Field] = {}

    def render_field(
        self,
        name: str,
        widget: Callable[..., Any],
        label: str,
        *arguments: Any,
        parent: DeltaGenerator | None = None,
        is_secret: bool = False,
        **options: Any,
    ) -> Any:
        """Return `widget(label, *arguments, **options)`, drawn in `parent` in a container that can take an error."""
        with parent or nullcontext(), (container := st.container(gap="xxsmall", width=options.get("width", "stretch"))):
            value = widget(label, *arguments, **options)
        is_secret = is_secret or options.get("type") == "password"
        shown_value = (
            options["format_func"](value) if "format_func" in options and isinstance(value, str | int) else value
        )
        self._fields[name] = _Field(label, "" if is_secret else _format_value(shown_value), container)
        return value

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Show a `Refusal` from the block instead of raising it."""
        try:
            yield
        except Refusal as refusal:
            self.show_errors(refusal)

    def show_errors(self, refusal: Refusal) -> None:
        labels, other_texts = [], []
        # A subclass, such as ForbiddenError, is not caused by what was entered.
        default_names = [self._default_field] if type(refusal) is Refusal else []
        for error in refusal.field_errors or [FieldError((), str(refusal))]:
            quoted_names = [
                name
                for name, field in self._fields.items()
                if field.value_text and repr(field.value_text) in error.cause
            ]
            names = [*reversed(error.path), *list_named_settings(error.cause), *quoted_names, *default_names]
            if name := next((name for name in names if name in self._fields), None):
                self._show_field_error(name, error)
                labels.append(f"“{self._fields[name].label}”")
            else:
                other_texts.append(format_error(error))
        pointer = f"Check {' and '.join(dict.fromkeys(labels))}." if labels else ""
        if self._outcome or other_texts:
            render_notice(" ".join(filter(None, [self._outcome, *other_texts, pointer])), "error")

    def _show_field_error(self, name: str, error: FieldError) -> None:
        field = self._fields[name]
        inner_path = error.path[error.path.index(name) + 1 :] if name in error.path else ()
        text = format_error(FieldError(inner_path, error.cause))
        is_value_in_text = re.search(rf"(?<![\w.]){re.escape(field.value_text)}(?!\w)", text)
        with field.container:
            value = "" if is_value_in_text else field.value_text
            render_macro("components", "field_error", label=field.label, value=value, text=text)


def render_table_uploader(form: Form, label: str) -> UploadedFile | None:
    """Draw the field `file` of `form`."""
    file: UploadedFile | None = form.render_field("file", st.file_uploader, label, max_upload_size=_MAX_TABLE_MEGABYTES)
    return file


def read_uploaded_file(file: UploadedFile | None) -> tuple[str, bytes]:
    """Return the file's name and content."""
    if file is None:
        raise Refusal("Choose a file first.", field="file")
    return file.name, file.getvalue()


def format_error(error: FieldError) -> str:
    """Return a sentence that begins with the titles of `error.path`."""
    titles = format_setting_path(error.path)
    cause = rewrite_for_page(error.cause).rstrip(".")
    return f"{titles}: {cause}." if titles else f"{cause}."


def format_refusal(refusal: Refusal) -> str:
    """Return the text of a refusal that no form has a field for."""
    return " ".join(map(format_error, refusal.field_errors)) or rewrite_for_page(str(refusal))


def _format_value(value: object) -> str:
    match value:
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
        case float():
            return f"{value:.12g}"
        case bool() | None:
            return ""
        case str() | int() | date():
            return str(value)
    return ""
