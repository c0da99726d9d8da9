"""The Settings tabs Modes and Formulas, and the dialog that makes a mode from an `expected` verdict.

Each previews its expression on the history. A save button's key contains the expression, so that a click directly
after typing shows the new preview and saves nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import streamlit as st

from monitor.core.arrays import Floats
from monitor.core.enums import Role
from monitor.core.models import Label
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.formulas import FUNCTIONS
from monitor.review.suppressions import add_suppression
from monitor.settings.models import TREATMENT_TITLES
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.runs import request_run
from monitor.tuning.expression_preview import (
    ChangeBuilder,
    ExpressionPreview,
    build_formula_removal,
    build_mode_removal,
    parse_mode,
    preview_formula,
    preview_mode,
    save_definition,
)
from monitor.tuning.mode_suggestions import ModeSuggestion
from monitor.web.forms import Form
from monitor.web.session import get_author, has_role, reset_form_baseline, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.views.settings.editor import SettingsEditor

_SAVED_MESSAGE = "Saved. The whole history is being analysed again."
_WIDTH = 900
_MAX_NAME_LENGTH = 100
_BAR_COUNT = 150


@dataclass(frozen=True)
class PreviewBar:
    """One slice of the history. Both fields are fractions of the plot's height."""

    bottom: float
    height: float


def render_modes_form(editor: SettingsEditor) -> None:
    st.caption(
        "A mode is ignored, so that its hours are neither scored nor learned from, or it gets models of its own."
    )
    for mode in editor.read_current_settings().modes:
        text = f"{TREATMENT_TITLES[mode.treatment]} when {mode.when}"
        _render_item(editor, mode.name, text, partial(build_mode_removal, name=mode.name))
    with st.container(border=True, width=_WIDTH):
        form = Form(default_field="when", outcome="")
        name, condition, treatment = _render_mode_fields(form, editor.make_widget_key("mode"), "", "")
        render_macro("expressions", "syntax_help", signals=editor.units, functions=FUNCTIONS, is_condition=True)
        preview = condition and _render_preview(
            form,
            lambda connection: preview_mode(
                connection,
                editor.device,
                parse_mode(connection, editor.device, name or condition[:_MAX_NAME_LENGTH], condition, treatment),
            ),
        )
        if preview and st.button(
            "Save the mode", f"save-mode-{condition}", type="primary", disabled=not has_role(Role.EXPERT)
        ):
            _save_definition(editor, form, preview.build_changes)


def render_formulas_form(editor: SettingsEditor) -> None:
    st.caption("A calculated signal is charted and scored like any other, and can have limits.")
    for name, formula in editor.read_current_settings().formulas.items():
        _render_item(editor, name, f"= {formula}", partial(build_formula_removal, name=name))
    with st.container(border=True, width=_WIDTH):
        name_column, formula_column, unit_column = st.columns([2, 4, 1])
        key, form = editor.make_widget_key("formula"), Form(default_field="formulas", outcome="")
        name = name_column.text_input("Name", max_chars=_MAX_NAME_LENGTH, placeholder="Bearing rise", key=f"{key}-name")
        formula = form.render_field(
            "formulas",
            st.text_input,
            "Formula",
            parent=formula_column,
            placeholder="bearing - ambient",
            key=f"{key}-text",
        )
        unit = unit_column.text_input("Unit", max_chars=20, key=f"{key}-unit").strip()
        render_macro("expressions", "syntax_help", signals=editor.units, functions=FUNCTIONS, is_condition=False)
        preview = formula and _render_preview(
            form, partial(preview_formula, device=editor.device, name=name or "Result", formula=formula, unit=unit)
        )
        if preview and st.button(
            "Save the formula", f"save-formula-{formula}", type="primary", disabled=not (name and has_role(Role.EXPERT))
        ):
            _save_definition(editor, form, preview.build_changes)


@st.dialog("Mode", width="medium", on_dismiss="rerun")
def open_mode_dialog(label: Label, device: Device, suggestions: list[ModeSuggestion]) -> None:
    st.caption("The mode applies to the whole history. It goes if the verdict is undone.")
    suggestion = st.selectbox("This is expected whenever", suggestions, format_func=lambda suggestion: suggestion.text)
    key = f"verdict-mode-{label.id}-{suggestions.index(suggestion)}"
    form = Form(default_field="when", outcome="")
    name, condition, treatment = _render_mode_fields(
        form, key, (label.cause or suggestion.text)[:_MAX_NAME_LENGTH], suggestion.condition
    )
    create_mode = partial(parse_mode, device=device, name=name, condition=condition, treatment=treatment)
    preview = _render_preview(form, lambda connection: preview_mode(connection, device, create_mode(connection)))
    if preview and st.button(
        "Save the mode", f"{key}-save-{condition}", type="secondary" if preview.warnings else "primary"
    ):
        with write_transaction(_SAVED_MESSAGE, form=form) as connection:
            add_suppression(connection, label.id, create_mode(connection), get_author())
            request_run(connection, get_author())


def _render_mode_fields(form: Form, key: str, name: str, condition: str) -> tuple[str, str, str]:
    condition = form.render_field(
        "when",
        st.text_input,
        "Condition",
        condition,
        placeholder='Power limit < 2450 or Mode == "MANUAL"',
        key=f"{key}-condition",
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = form.render_field("name", st.text_input, "Name", name, _MAX_NAME_LENGTH, key=f"{key}-name")
        treatment = st.radio(
            "Its hours are",
            TREATMENT_TITLES,
            format_func=TREATMENT_TITLES.__getitem__,
            horizontal=True,
            key=f"{key}-treatment",
        )
    return name.strip(), condition.strip(), treatment


def _render_item(editor: SettingsEditor, name: str, text: str, build_removal: ChangeBuilder) -> None:
    with st.container(horizontal=True, vertical_alignment="center", width=_WIDTH):
        render_macro("expressions", "item", name=name, text=text)
        is_clicked = has_role(Role.EXPERT) and st.button("Remove", editor.make_widget_key(f"remove-{name}"))
    if is_clicked:
        _save_definition(editor, Form(), build_removal)


def _render_preview(form: Form, create_preview: Callable[[Connection], ExpressionPreview]) -> ExpressionPreview | None:
    """Show and return the preview, or show why there is none."""
    try:
        with get_database().read() as connection:
            preview = create_preview(connection)
    except Refusal as refusal:
        form.show_errors(refusal)
        return None
    render_macro("expressions", "preview", preview=preview, bars=_build_bars(preview.values))
    return preview


def _build_bars(values: Floats) -> list[PreviewBar]:
    """Return a bar from the lowest to the highest value of each slice. For truth values, it shows the true share."""
    present = values[~np.isnan(values)]
    if not len(present):
        return []
    slices = [part[~np.isnan(part)] for part in np.array_split(values, min(_BAR_COUNT, len(values)))]
    if np.isin(present, (0, 1)).all():
        return [PreviewBar(0, max(part.mean(), 0.1) if part.any() else 0) for part in slices]
    low, extent = present.min(), np.ptp(present) or 1
    return [
        PreviewBar((part.min() - low) / extent, max(np.ptp(part) / extent, 0.02)) if len(part) else PreviewBar(0, 0)
        for part in slices
    ]


def _save_definition(editor: SettingsEditor, form: Form, build_changes: ChangeBuilder) -> None:
    on_commit = partial(reset_form_baseline, editor.form_name)
    with write_transaction(_SAVED_MESSAGE, form=form, on_commit=on_commit) as connection:
        save_definition(connection, editor.device.id, build_changes, get_author())
        request_run(connection, get_author())
