"""The Preview tab: thresholds, voters and rules, beside their effect on a device's history."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

import streamlit as st

from monitor.core.enums import Role
from monitor.core.formatting import format_title
from monitor.errors import Refusal
from monitor.pipeline.registry import DETECTOR_SPECS, get_detector_title
from monitor.settings.models import DeviceSettings, Rule, Sensitivity, validate_settings
from monitor.storage.devices import Device
from monitor.storage.settings import list_settings_versions
from monitor.storage.signals import get_all_signal_units
from monitor.tuning.changes import apply_tuning
from monitor.tuning.preview import preview_settings
from monitor.tuning.replay import AnalysisPendingError, DeviceHistory, NotScoredError, read_device_history
from monitor.web.forms import Form, format_refusal
from monitor.web.page_text import get_setting_title
from monitor.web.session import get_author, get_session_value, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.settings.editor import SettingsEditor, render_rule_fields
from monitor.web.views.settings.history import describe_setting_changes
from monitor.web.views.tuning.applied import flash_applied
from monitor.web.views.tuning.search import POLL_SECONDS
from monitor.web.widgets.progress import get_job_progress

# Returns the widget key for a name. The keys change, which resets the widgets, with the settings and with Reset.
_KeyFactory = Callable[[str], str]
_THRESHOLD_FACTOR_OPTIONS = (0.5, 0.6, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.5, 3.0, 4.0)
_PERSISTENT: dict[str, Any] = {"persist_state": "session"}  # keeps a widget's value while another page is open
_RESET_COUNT_KEY = "tuning-resets"


def render_preview_tab(device: Device) -> None:
    """Draw the controls for thresholds, voters and rules, beside their effect on the device's history."""
    with get_database().read() as connection:
        try:
            history = read_device_history(connection, device.id)
            _ = history.ground_truth  # raises NotScoredError if no hour is scored
        except AnalysisPendingError:
            _poll_analysis(device)
            return
        except NotScoredError as error:
            render_notice(format_refusal(error))
            return
        units = get_all_signal_units(connection, device.id)
        version = len(list_settings_versions(connection, device.id))
        editor = SettingsEditor(history.device, history.settings, units, version)

        def make_key(name: str) -> str:
            return editor.make_widget_key(f"tuning-{name}-{get_session_value(_RESET_COUNT_KEY, 0)}")

        control_column, preview_column = st.container(key="preview-columns").columns([1, 2.3], gap="medium")
        with control_column:
            values = _render_threshold_controls(history, make_key)
            values["rules"] = _render_rule_controls(editor, make_key)
        with preview_column:
            _render_preview(device, history, values)


def _render_threshold_controls(history: DeviceHistory, make_key: _KeyFactory) -> dict[str, Any]:
    """Return the selected `sensitivity`, `voters` and `threshold_factors`."""
    settings = history.settings
    sensitivity = st.select_slider(
        get_setting_title("sensitivity"),
        get_args(Sensitivity),
        value=settings.sensitivity,
        format_func=format_title,
        key=make_key("sensitivity"),
        **_PERSISTENT,
    )
    st.caption("A ticked detector raises events. A higher threshold gives fewer.")
    is_voter, factors = {}, dict(settings.threshold_factors)
    for detector in (name for name in settings.detectors if name in DETECTOR_SPECS):
        title, current_factor = get_detector_title(detector), factors.get(detector, 1.0)
        has_scores = history.has_complete_scores(detector)
        row = st.container(key=f"threshold-{detector}")
        checkbox_column, slider_column = row.columns([1.15, 1], vertical_alignment="center")
        is_voter[detector] = checkbox_column.checkbox(
            title,
            value=detector in settings.voters,
            key=make_key(f"votes-{detector}"),
            help=None if has_scores else "It is still catching up, or was switched on later than the others.",
            disabled=not (has_scores or detector in settings.voters),
            **_PERSISTENT,
        )
        selected_factor = slider_column.select_slider(
            f"Threshold of {title}",
            sorted({*_THRESHOLD_FACTOR_OPTIONS, current_factor}),
            value=current_factor,
            format_func=lambda factor: f"× {factor:g}",
            key=make_key(f"factor-{detector}"),
            disabled=not is_voter[detector],
            label_visibility="collapsed",
            **_PERSISTENT,
        )
        if selected_factor != current_factor:
            factors[detector] = selected_factor
    # The current voters keep their order, and those without a checkbox stay voters.
    voters = [name for name in dict.fromkeys([*settings.voters, *is_voter]) if is_voter.get(name, True)]
    return {"sensitivity": sensitivity, "voters": voters, "threshold_factors": factors}


def _render_rule_controls(editor: SettingsEditor, make_key: _KeyFactory) -> list[Rule]:
    """Return the rules to preview. A rule with invalid fields is left as stored."""
    rules = []
    for number, stored_rule in enumerate([*editor.settings.rules, None], 1):
        # Streamlit parses the label as Markdown, so it must not contain the rule's name.
        with st.expander(f"Rule {number}" if stored_rule else "Add a rule"):
            if stored_rule and not st.checkbox("Keep this rule", True, key=make_key(f"keep-{number}"), **_PERSISTENT):
                continue
            containers = [st.container(), st.container(), *st.columns(2), st.container(), *st.columns(2)]
            form = Form(outcome=f"Rule {number} is not in the preview yet.")
            fields = render_rule_fields(
                editor, form, containers, make_key(f"rule-{number}"), stored_rule, **_PERSISTENT
            )
        rule = stored_rule
        if stored_rule or any(value for name, value in fields.items() if name != "name"):
            with form.catch_errors():
                rule = validate_settings(Rule, fields | {"name": fields["name"] or f"Rule {number}"})
        if rule:
            rules.append(rule)
    return rules


def _render_preview(device: Device, history: DeviceHistory, values: Mapping[str, Any]) -> None:
    """`values` has the controls' values by setting name, whether or not they differ from the stored settings."""
    settings = history.settings
    try:
        new_settings = validate_settings(DeviceSettings, settings.model_dump() | dict(values))
        changes = {name: values[name] for name in values if getattr(new_settings, name) != getattr(settings, name)}
        preview = preview_settings(history, changes)
    except Refusal as refusal:
        render_notice(format_refusal(refusal), "error")
        st.button("Reset", on_click=_reset_controls)
        return
    render_macro(
        "tuning",
        "preview_summary",
        preview=preview,
        device=device,
        is_changed=bool(changes),
        changes=describe_setting_changes(settings, new_settings, get_site().time_formatter),
    )
    if changes:
        _render_apply_buttons(device, changes)
        render_macro("tuning", "preview_differences", preview=preview, device=device)


def _render_apply_buttons(device: Device, changes: Mapping[str, Any]) -> None:
    def apply_changes(to_history: bool) -> None:
        with write_transaction() as connection:
            flash_applied(apply_tuning(connection, {device.id: changes}, "Preview", get_author(), to_history))

    with st.container(horizontal=True, vertical_alignment="center"):
        if has_role(Role.EXPERT):
            st.button("Apply", type="primary", on_click=apply_changes, args=(True,))
            st.button("Apply to new data only", on_click=apply_changes, args=(False,))
        st.button("Reset", type="tertiary", on_click=_reset_controls)
    st.caption(
        "Nothing is saved yet. Applying keeps every label and reviewed event, and can be rolled back."
        if has_role(Role.EXPERT)
        else "Only an expert or an admin can apply this."
    )


def _reset_controls() -> None:
    st.session_state[_RESET_COUNT_KEY] += 1


@st.fragment(run_every=POLL_SECONDS)
def _poll_analysis(device: Device) -> None:
    """Show the job's progress, and rerun the page once the device's analysis is no longer pending."""
    with get_database().read() as connection:
        try:
            read_device_history(connection, device.id)
        except AnalysisPendingError:
            render_notice("The preview opens once this device's history has been analysed.")
            render_macro("components", "job_progress", **get_job_progress(connection))
            return
        except NotScoredError:
            pass
    st.rerun()
