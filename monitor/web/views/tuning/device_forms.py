"""The tabs Detectors and Rules."""

from functools import partial

import streamlit as st

from monitor.pipeline.registry import DETECTOR_SPECS
from monitor.settings.models import Rule, validate_settings
from monitor.web.forms import Form
from monitor.web.page_text import get_setting_title
from monitor.web.templating import render_macro
from monitor.web.views.settings.changes import DetectorRow, detector_rows_to_settings, drop_unchanged_values
from monitor.web.views.settings.editor import (
    SettingsEditor,
    render_literal_select,
    render_remove_button,
    render_rule_fields,
)
from monitor.web.views.settings.history import describe_rule_conditions


def render_detectors_form(editor: SettingsEditor) -> None:
    settings, form = editor.settings, Form()
    with st.form(editor.make_widget_key("detectors"), border=False, width=980):
        sensitivity = render_literal_select(settings, "sensitivity", "Moves every threshold at once.", width=360)
        st.caption(
            "The number multiplies the detector's automatic threshold: above 1 for fewer events, below 1 for more."
        )
        with st.container(gap="xxsmall"):
            rows = {detector: _render_detector_row(editor, form, detector) for detector in DETECTOR_SPECS}
        values = detector_rows_to_settings(settings, rows) | {"sensitivity": sensitivity}
        # A search sets these two. This form can only reset them to automatic.
        if settings.peaks and not st.checkbox("Keep the peak detector's parameters as tuned", True):
            values["peaks"] = {}
        if settings.dbscan_radius and not st.checkbox(f"Keep {get_setting_title('dbscan_radius')} as tuned", True):
            values["dbscan_radius"] = None
        editor.render_save_button(form, partial(drop_unchanged_values, settings, values))


def _render_detector_row(editor: SettingsEditor, form: Form, detector: str) -> DetectorRow:
    settings, spec = editor.settings, DETECTOR_SPECS[detector]
    with st.container(horizontal=True, vertical_alignment="center", key=f"detector-{detector}"):
        render_macro("settings", "detector_description", spec=spec)
        return DetectorRow(
            is_enabled=st.checkbox(
                get_setting_title("detectors"),
                detector in settings.detectors,
                editor.make_widget_key(f"runs-{detector}"),
            ),
            is_voter=st.checkbox(
                get_setting_title("voters"), detector in settings.voters, editor.make_widget_key(f"votes-{detector}")
            ),
            threshold_factor=form.render_field(
                detector,
                st.number_input,
                f"Threshold factor of {spec.title}",
                value=float(settings.threshold_factors.get(detector, 1)),
                step=0.1,
                label_visibility="collapsed",
                width=130,
                key=editor.make_widget_key(f"factor-{detector}"),
            ),
        )


def render_rules_form(editor: SettingsEditor) -> None:
    st.caption(
        "An event that fails a rule is set aside: it stays on the device's page with the rule's name, out of the queue."
    )
    rules = editor.read_current_settings().rules
    for index, rule in enumerate(rules):
        with st.container(horizontal=True, vertical_alignment="center", width=900):
            conditions = describe_rule_conditions(rule, editor.settings)
            render_macro("settings", "rule_item", rule=rule, conditions=conditions)
            render_remove_button(editor, "rules", rules, index)
    with st.form(editor.make_widget_key("rule"), width=900):
        containers = [*st.columns(1), *st.columns([2, 1, 1]), *st.columns([2, 1, 1])]
        form = Form()
        new_rule = render_rule_fields(editor, form, containers, editor.make_widget_key("new-rule"))
        editor.render_save_button(form, lambda: {"rules": [*rules, validate_settings(Rule, new_rule)]}, "Add the rule")
