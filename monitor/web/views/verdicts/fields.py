"""Verdict buttons, a label's fields, and the choice of a person."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import streamlit as st

from monitor.auth.accounts import list_reviewer_names
from monitor.core.enums import Verdict
from monitor.core.formatting import VERDICT_DESCRIPTIONS, format_title
from monitor.feedback.effects import describe_verdict_effect
from monitor.pipeline.events.descriptions import SignalName
from monitor.storage.database import Connection
from monitor.storage.label_queries import list_recent_label_values
from monitor.storage.settings import get_device_settings, get_site_settings
from monitor.web.session import get_author
from monitor.web.templating import render_macro

EVENT_VERDICTS = [verdict for verdict in Verdict if verdict != Verdict.NORMAL]
WITHDRAWAL_EFFECT = "The next run takes back what was learned."
_EMPTY_VALUES: dict[str, Any] = {"note": "", "cause": "", "fix": "", "work_order": "", "tag": "", "signals": []}
_MAX_TEXT_LENGTH = 2_000


@dataclass(frozen=True)
class LabelFields:
    """The widgets for a label's note, cause, fix, tag, work order and signals.

    `key` is the prefix of their keys. `on_change` receives `get_values()` after every edit, also during typing.
    """

    key: str
    initial_values: Mapping[str, Any] = field(default_factory=dict)
    on_change: Callable[[dict[str, Any]], None] | None = None

    def render_note_field(self, **widget_options: Any) -> None:
        self._render_text_input("note", "Note", **widget_options)

    def render_detail_fields(self, connection: Connection, signal_names: Mapping[str, SignalName]) -> None:
        """Draw all fields except the note. Without `signal_names`, the signals field is omitted."""
        left, right = st.columns(2)
        with left:
            self._render_suggesting_input(connection, "cause", "Cause")
            self._render_text_input("fix", "Fix")
        with right:
            self._render_suggesting_input(connection, "tag", "Keyword")
            self._render_text_input("work_order", "Work order")
        if signal_names:
            selected_signals = self.initial_values.get("signals", [])
            # An imported label can name signals that the device does not have.
            titles = {signal: signal for signal in selected_signals}
            titles |= {signal: name.label for signal, name in signal_names.items()}
            st.multiselect("Signals", titles, selected_signals, titles.__getitem__, **self._get_binding("signals"))

    def get_values(self) -> dict[str, Any]:
        """Return the values of the fields that are on the page, with text stripped."""
        values = {}
        for name, empty_value in _EMPTY_VALUES.items():
            if (widget_key := f"{self.key}-{name}") in st.session_state:
                value = st.session_state[widget_key] or empty_value
                values[name] = value.strip() if isinstance(value, str) else value
        return values

    def _render_text_input(self, name: str, label: str, **widget_options: Any) -> None:
        value = self.initial_values.get(name, "")
        st.text_input(
            label,
            value,
            max_chars=max(_MAX_TEXT_LENGTH, len(value)),
            autocomplete="off",
            live=bool(self.on_change),
            **self._get_binding(name),
            **widget_options,
        )

    def _render_suggesting_input(self, connection: Connection, name: Literal["cause", "tag"], label: str) -> None:
        self._render_text_input(name, label, placeholder="Pick or type one")
        render_macro("verdict_form", "suggestions", label=label, values=list_recent_label_values(connection, name))

    def _get_binding(self, name: str) -> dict[str, Any]:
        callback = self.on_change
        on_change = (lambda: callback(self.get_values())) if callback else None
        # Without `on_change`, nothing else keeps the value while a dialog hides the field.
        return {"key": f"{self.key}-{name}", "on_change": on_change, "persist_state": None if callback else "page"}


def render_verdict_buttons(
    key: str,
    verdicts: Sequence[Verdict],
    current_verdict: str | None = None,
    on_click: Callable[[Verdict], None] | None = None,
) -> Verdict | None:
    """Return the verdict that was clicked in this run, if any.

    With `on_click`, the buttons have the shortcuts 1, 2, and so on. They then have no tooltips, because a tooltip
    stays open after the click and would cover the next event.
    """
    clicked_verdict = None
    for number, verdict in enumerate(verdicts, 1):
        if st.button(
            format_title(verdict),
            key=f"{key}-{verdict}",
            help=None if on_click else VERDICT_DESCRIPTIONS[verdict],
            on_click=on_click,
            args=(verdict,),
            type="primary" if verdict == current_verdict else "secondary",
            width="stretch" if on_click else "content",
            shortcut=str(number) if on_click else None,
        ):
            clicked_verdict = clicked_verdict or verdict
    return clicked_verdict


def render_person_select(
    connection: Connection, label: str, current_name: str = "", **widget_options: Any
) -> str | None:
    """Offer the accounts that may review. A site without accounts offers recent reviewers, and accepts any name."""
    account_names = list_reviewer_names(connection)
    names = account_names or [get_author(), *list_recent_label_values(connection, "author")]
    options = list(dict.fromkeys(filter(None, [current_name, *names])))
    index = 0 if current_name else None
    return st.selectbox(label, options, index, accept_new_options=not account_names, **widget_options)


def format_missing_recipient(person: str) -> str:
    return f"{person} gets no message. For that, an admin adds a recipient of that name under Alerts."


def describe_verdict_effects(connection: Connection, device_id: int, kind: str | None = None) -> dict[str, str]:
    """Return, for each verdict, a sentence on its effect on this device. `kind` is the event's, or None for a span."""
    settings = get_device_settings(connection, device_id)
    suppresses_repeats = get_site_settings(connection).learn_from_verdicts
    return {verdict: describe_verdict_effect(verdict, kind, settings, suppresses_repeats) for verdict in Verdict}
