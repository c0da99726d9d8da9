"""Fields for dates and times."""

from datetime import date, datetime
from typing import Any

import streamlit as st

from monitor.core.time import EPOCH, Span
from monitor.web.forms import Form
from monitor.web.session import get_site

MIN_INPUT_TIME = EPOCH.replace(tzinfo=None)  # by default, a widget accepts only ten years around its value
_MAX_INPUT_DATE = date(2199, 12, 31)


def render_date_range(**widget_options: Any) -> tuple[date, ...]:
    """Return the first and the last day, or fewer while the user is selecting them."""
    return st.date_input("Dates", [], MIN_INPUT_TIME, _MAX_INPUT_DATE, format="YYYY-MM-DD", **widget_options)


def render_span_fields(form: Form, default: Span, key: str) -> Span:
    """Draw the fields `start` and `end` of `form`."""
    return _render_time_field(form, "start", "From", default[0], key), _render_time_field(
        form, "end", "To", default[1], key
    )


def _render_time_field(form: Form, name: str, label: str, default: datetime, key: str) -> datetime:
    """Return the UTC time that the user enters in the site's time zone.

    A local time is ambiguous when daylight saving time ends, so an unchanged field returns `default` itself.
    """
    time_formatter = get_site().time_formatter
    local_default = time_formatter.to_local(default).replace(tzinfo=None, fold=0)
    entered = form.render_field(
        name,
        st.datetime_input,
        label,
        local_default,
        MIN_INPUT_TIME,
        format="YYYY-MM-DD",
        step=60,
        key=f"{key}-{label}",
    )
    return default if entered in (local_default, None) else time_formatter.to_utc(entered)
