"""Offers to turn an `expected` verdict into a maintenance window, a rule or a mode."""

from math import ceil, inf

import streamlit as st

from monitor.core import names
from monitor.core.enums import CONFIRMING_VERDICTS, Kind, Role, Verdict
from monitor.core.formatting import format_count, format_number
from monitor.core.models import Label
from monitor.core.time import HOUR
from monitor.review.suppressions import add_suppression, list_suppressions
from monitor.settings.models import Period, Rule, validate_settings
from monitor.storage.database import Connection
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.tuning.mode_suggestions import suggest_modes
from monitor.web.forms import Form
from monitor.web.session import create_form_key, get_author, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.settings.expressions import open_mode_dialog
from monitor.web.widgets.times import render_span_fields

_MAX_REASON_LENGTH = 200
_RULE_MARGIN = 1.5  # a rule's default limit over the event's length or size, so that a slightly larger one matches too
_MAX_RULE_PREVIEW_EVENTS = 1_000


def render_suppression_offer(connection: Connection, label: Label, event: StoredEvent | None) -> None:
    """If the verdict is `expected`, offer an expert a maintenance window, and a rule or a mode if one can apply."""
    if label.verdict != Verdict.EXPECTED or not has_role(Role.EXPERT):
        return
    device = get_site().devices[label.device_id]
    suppressions = [
        suppression for suppression in list_suppressions(connection, device.id) if suppression.label_id == label.id
    ]
    has_mode = any(suppression.setting == "modes" for suppression in suppressions)
    modes = (
        []
        if has_mode or (event and event.kind == Kind.DATA)
        else suggest_modes(connection, device, (label.start, label.end))
    )
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        render_macro(
            "verdict_form", "suppression_offer", label=label, device=device, suppressions=suppressions, modes=modes
        )
        if modes and st.button("Make a mode", f"mode-{label.id}", size="small"):
            open_mode_dialog(label, device, modes)
        if st.button("Make a maintenance window", f"window-{label.id}", size="small"):
            _open_maintenance_dialog(label, create_form_key("window"))
        if event and _is_subject_to_rules(event) and st.button("Make a rule", f"rule-{label.id}", size="small"):
            _open_rule_dialog(label, event)


def _is_subject_to_rules(event: StoredEvent) -> bool:
    return event.kind == Kind.PROCESS and bool(event.signals) and names.LIMITS not in event.detectors


@st.dialog("Maintenance window", on_dismiss="rerun")
def _open_maintenance_dialog(label: Label, key: str) -> None:
    st.caption("Its hours stay out of training, and events in it are set aside. It goes if the verdict is undone.")
    form = Form(default_field="end")
    with st.container(horizontal=True):
        start, end = render_span_fields(form, (label.start, label.end), key)
    reason = st.text_input("Reason", _get_default_reason(label), _MAX_REASON_LENGTH)
    if st.button("Save the window", type="primary"):
        _save_suppression(form, label, Period, start=start, end=end, reason=reason.strip())


@st.dialog("Rule", on_dismiss="rerun")
def _open_rule_dialog(label: Label, event: StoredEvent) -> None:
    primary_attribution, form = event.signals[0], Form()
    render_macro("components", "event_line", event=event)
    st.caption("Later events that the same signal leads are set aside. The rule goes if the verdict is undone.")
    field_titles = {"min_hours": "If they are shorter"}
    if primary_attribution.get("size"):
        field_titles["min_size"] = "If they are smaller"
    rule_field = st.radio("Set them aside", field_titles, format_func=field_titles.__getitem__, horizontal=True)
    if rule_field == "min_size":
        # Rounded to two significant digits.
        default_size = float(format_number(_RULE_MARGIN * primary_attribution["size"], 2).replace(",", ""))
        limit = form.render_field(
            rule_field,
            st.number_input,
            "Smaller than (distance from the predicted value, in the signal's unit)",
            value=default_size,
            format="%g",
        )
    else:
        default_hours = ceil(_RULE_MARGIN * ((event.end - event.start) / HOUR))
        limit = form.render_field(rule_field, st.number_input, "Shorter than (hours)", value=default_hours)
    fault_count = _render_rule_preview(event, rule_field, limit)
    default_name = _get_default_reason(label) or f"Expected, like event {event.id}"
    name = form.render_field("name", st.text_input, "Name", default_name, _MAX_REASON_LENGTH)
    if st.button("Save it anyway" if fault_count else "Save the rule", type="secondary" if fault_count else "primary"):
        _save_suppression(
            form, label, Rule, name=name.strip(), signal=primary_attribution["signal"], **{rule_field: limit}
        )


def _get_default_reason(label: Label) -> str:
    return (label.cause or label.note)[:_MAX_REASON_LENGTH]


def _render_rule_preview(event: StoredEvent, rule_field: str, limit: float) -> int:
    """Show how many stored events the rule would suppress, and return how many of those are confirmed faults."""

    def is_suppressed(other: StoredEvent) -> bool:
        if rule_field == "min_hours":
            return (other.end - other.start) / HOUR < limit
        return bool((other.signals[0].get("size") or inf) < limit)

    event_filter = EventFilter(device_ids=[event.device_id], kinds=[Kind.PROCESS])
    with get_database().read() as connection:
        device_events = list_newest_events(connection, event_filter, _MAX_RULE_PREVIEW_EVENTS)
    signal_events = [other for other in device_events if other.subject == event.subject and _is_subject_to_rules(other)]
    suppressed_events = list(filter(is_suppressed, signal_events))
    fault_count = sum(other.verdict in CONFIRMING_VERDICTS for other in suppressed_events)
    text = (
        f"It would have set aside {len(suppressed_events)} of the {format_count(len(signal_events), 'event')} "
        "that this signal has led"
    )
    if fault_count:
        render_notice(f"{text}, {format_count(fault_count, 'confirmed fault')} among them.", "warning")
    else:
        render_notice(f"{text}.")
    return fault_count


def _save_suppression[Entry: (Period, Rule)](form: Form, label: Label, model: type[Entry], **values: object) -> None:
    with write_transaction("Saved in the device's settings", form=form) as connection:
        add_suppression(connection, label.id, validate_settings(model, values), get_author())
