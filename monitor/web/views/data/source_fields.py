"""Widgets that the Upload and Sources tabs share: the fields of a source's settings model, and the editable preview."""

from collections.abc import Collection, Iterable, Mapping
from itertools import batched
from typing import Any, Literal, get_args, get_origin
from zoneinfo import available_timezones

import pandas as pd
import streamlit as st
from pydantic.fields import FieldInfo

from monitor.ingest.preview import SourcePreview
from monitor.settings.sources import SourceKind
from monitor.web.charts.views import build_preview_chart
from monitor.web.forms import Form
from monitor.web.page_text import CHOICE_TITLES, get_setting_title
from monitor.web.session import get_site
from monitor.web.templating import render_macro
from monitor.web.widgets.charts import render_chart

_TagMapping = dict[str, tuple[str, str] | None]  # the setting `tags`

TIMEZONE_NAMES = sorted(available_timezones())
_FIELDS_PER_ROW = 3
_MAX_PLOTTED_SIGNALS = 4


def list_other_fields(kind: SourceKind, excluded_names: Collection[str]) -> list[str]:
    """Return the names of the kind's fields that have a widget, except `excluded_names`."""
    return [name for name in kind.settings_model.model_fields if name not in (*excluded_names, "kind", "tags")]


def render_source_fields(
    form: Form, kind: SourceKind, field_names: Iterable[str], stored_values: Mapping[str, Any], key: str
) -> dict[str, Any]:
    """Render a widget for each field, and return the entered values by field name. An empty field is None."""
    values = {}
    for row_names in batched(field_names, _FIELDS_PER_ROW, strict=False):
        for name, column in zip(row_names, st.columns(_FIELDS_PER_ROW), strict=False):
            with column:
                title, field = get_setting_title(name, kind.settings_model), kind.settings_model.model_fields[name]
                is_secret = name in ("url", "password_variable")  # either may hold a password by mistake
                arguments = name, field, stored_values.get(name), f"{key}-{name}"
                values[name] = form.render_field(name, _render_widget, title, *arguments, is_secret=is_secret)
    return values


def _render_widget(title: str, name: str, field: FieldInfo, value: Any, key: str) -> Any:
    hint = field.description
    if choices := TIMEZONE_NAMES if name == "timezone" else _list_literal_values(field):
        if value and value not in choices:  # such as the time zone UTC+1
            choices = [*choices, value]
        index = choices.index(value) if value else None
        return st.selectbox(
            title, choices, index, lambda choice: CHOICE_TITLES.get(choice, choice), key, placeholder=hint
        )
    if field.annotation is bool:
        return st.checkbox(title, bool(value), key, hint)
    if field.annotation is int:
        return st.number_input(title, value=field.default if value is None else value, key=key, help=hint)
    text = ", ".join(value) if isinstance(value, tuple) else value or ""
    return st.text_input(title, text, key=key, placeholder=hint).strip() or None


def _list_literal_values(field: FieldInfo) -> list[str]:
    """Return the values of a field that is annotated `Literal[...]` or `Literal[...] | None`, else an empty list."""
    for annotation in (field.annotation, *get_args(field.annotation)):
        if get_origin(annotation) is Literal:
            return list(get_args(annotation))
    return []


def render_source_preview(
    preview: SourcePreview, tags: _TagMapping, key: str, qualify_tags: bool = False
) -> _TagMapping | None:
    """Render a summary, an editable table of tags and a chart. Return `tags` with the user's edits, or None if none.

    With `qualify_tags`, a changed device applies only to files that name the same device as this one.
    """
    included_signals = [signal for signal in preview.signals if signal.device]
    render_macro("sources", "preview_summary", signals=included_signals, lines=preview.lines)
    if not preview.signals:
        return None
    rows = pd.DataFrame(
        {
            "Load": bool(signal.device),
            "Tag": signal.tag,
            "Device": signal.device,
            "Signal": signal.signal,
            "Unit": signal.unit,
            "Readings": signal.reading_count,
            "Invalid values": signal.placeholder_count,
        }
        for signal in preview.signals
    )
    st.caption("Double-click a device or a signal to change it.")
    edited_rows = st.data_editor(rows, hide_index=True, disabled=["Tag", "Unit", "Readings", "Invalid values"], key=key)
    if included_signals:
        chart = build_preview_chart(included_signals[:_MAX_PLOTTED_SIGNALS], get_site().time_formatter)
        render_chart(chart, f"{key}-chart", "preview", lambda span: None)
    if edited_rows.equals(rows):
        return None
    edited_tags = dict(tags)
    for index in rows.index[(edited_rows != rows).any(axis=1)]:
        signal = preview.signals[index]
        is_included, device, signal_name = edited_rows.loc[index, ["Load", "Device", "Signal"]].fillna("")
        qualified_tag = "/".join(signal.source_key)
        edited_tags.pop(qualified_tag, None)
        # An unchanged device is stored as an empty name, so that it still follows the name of each file.
        mapped_device = "" if device == signal.source_key[0] else device
        tag = qualified_tag if qualify_tags and mapped_device and is_included else signal.tag
        edited_tags[tag] = (mapped_device, signal_name) if is_included else None
    return edited_tags
