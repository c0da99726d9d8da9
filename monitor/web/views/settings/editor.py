"""Saves a device's settings from a form, and draws the fields that the Settings and Tuning pages share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import streamlit as st
from pydantic import BaseModel
from streamlit.delta_generator import DeltaGenerator
from streamlit.elements.lib.mutable_tab_container import TabContainer

from monitor.configuration import configure_device
from monitor.core.enums import Role
from monitor.core.formatting import format_title
from monitor.settings.models import DeviceSettings, Rule
from monitor.storage.devices import Device
from monitor.storage.runs import request_run
from monitor.storage.settings import get_device_settings, list_settings_versions
from monitor.storage.signals import get_all_signal_units
from monitor.web.forms import Form
from monitor.web.page_text import get_setting_title
from monitor.web.session import get_author, get_form_baseline, has_role, reset_form_baseline, write_transaction
from monitor.web.site import get_database, get_signal_title
from monitor.web.templating import render_notice
from monitor.web.widgets.tabs import has_been_opened


@dataclass(frozen=True)
class SettingsEditor:
    """A device's settings for one form. The form saves only its differences from `settings`."""

    device: Device
    settings: DeviceSettings  # as the form first showed them
    units: Mapping[str, str]  # the source's unit of each signal
    version: int  # the number of stored versions of the settings, when `settings` was read
    form_name: str = ""

    def bind_to_form(self, title: str) -> SettingsEditor:
        """Return an editor whose `settings` stay the same until the form `title` is saved or the page is reopened."""
        form_name = f"{title}-{self.device.id}"
        settings, version = get_form_baseline(form_name, (self.settings, self.version))
        return replace(self, settings=settings, version=version, form_name=form_name)

    def read_current_settings(self) -> DeviceSettings:
        """A form that replaces a whole list must start from these, or it would drop another user's entries."""
        with get_database().read() as connection:
            return get_device_settings(connection, self.device.id)

    def make_widget_key(self, name: str) -> str:
        """The key contains `version`, so a form resets after it is saved."""
        return f"{name}-{self.device.id}-{self.version}"

    def get_signal_title(self, signal: str) -> str:
        return get_signal_title(self.settings, signal)

    def save_changes(self, form: Form, changes: Mapping[str, Any], rescore: bool = False) -> None:
        """Store `changes` and request a run. With `rescore`, they apply to the complete history."""
        if rescore or "step_minutes" in changes:
            message = "Saved. The whole history is being analysed again."
        elif "maintenance" in changes:
            message = "Saved. Hours from the window's start on are analysed again."
        else:
            message = "Saved. It applies from the latest hour on."
        on_commit = partial(reset_form_baseline, self.form_name)
        with write_transaction(message, form=form, on_commit=on_commit) as connection:
            configure_device(connection, self.device.id, changes, get_author(), rescore)
            request_run(connection, get_author())

    def render_save_button(
        self,
        form: Form,
        build_changes: Callable[[], Mapping[str, Any]],
        label: str = "Save",
        rescore: bool | None = None,
    ) -> None:
        """Draw the form's submit button, which saves the result of `build_changes`. That may raise a `Refusal`.

        If `rescore` is None, a checkbox decides it.
        """
        with st.container(horizontal=True, vertical_alignment="center"):
            is_submitted = st.form_submit_button(label, type="primary", disabled=not has_role(Role.EXPERT))
            if rescore is None and has_role(Role.EXPERT):
                rescore = st.checkbox(
                    "Also analyse the past again", help="Verdicts are kept. Untouched events may come or go."
                )
        if is_submitted:
            with form.catch_errors():
                self.save_changes(form, build_changes(), bool(rescore))


def render_form_tabs(
    device: Device, tabs: Sequence[TabContainer], forms: Mapping[str, Callable[[SettingsEditor], None]]
) -> None:
    """Draw each of `forms`, by title, in its tab once that has been opened."""
    with get_database().read() as connection:
        versions, units = list_settings_versions(connection, device.id), get_all_signal_units(connection, device.id)
    editor = SettingsEditor(device, versions[-1].settings, units, len(versions))
    for tab, (title, render_form) in zip(tabs, forms.items(), strict=True):
        if has_been_opened(tab, title):
            with tab:
                if not has_role(Role.EXPERT):
                    render_notice("Only an expert or an admin can change a device's settings.")
                render_form(editor.bind_to_form(title))


def render_literal_select(
    settings: DeviceSettings, name: str, help_text: str | None = None, **widget_options: Any
) -> Any:
    """Draw a select box for the setting `name`, whose type is a `Literal`."""
    options = get_args(DeviceSettings.model_fields[name].annotation)
    index = options.index(getattr(settings, name))
    return st.selectbox(get_setting_title(name), options, index, format_title, help=help_text, **widget_options)


def render_optional_number(label: str, value: float | None, key: str, **widget_options: Any) -> Any:
    """Draw a number input that can be cleared. Streamlit allows that only with `value=None`, so set the key instead."""
    st.session_state.setdefault(key, value)
    return st.number_input(label, value=None, key=key, **widget_options)


def render_rule_fields(
    editor: SettingsEditor,
    form: Form,
    containers: Sequence[DeltaGenerator],
    key: str,
    existing_rule: Rule | None = None,
    **widget_options: Any,
) -> dict[str, Any]:
    """Draw the fields of a rule, and return their values without validating them.

    `containers` has one container for each field of `Rule`, in order. `widget_options` are passed to every widget.
    """
    rule = existing_rule or Rule.model_construct(name="")
    # A rule from the site's defaults can name signals that this device does not have.
    signals = list(dict.fromkeys(filter(None, [*editor.units, *rule.agree, rule.signal])))
    container_by_field = dict(zip(Rule.model_fields, containers, strict=True))

    def render_field(field: str, widget: Callable[..., Any], label: str, *arguments: Any, **options: Any) -> Any:
        options |= {"key": f"{key}-{field}", "parent": container_by_field[field], **widget_options}
        return form.render_field(field, widget, label, *arguments, **options)

    def render_select(field: str, label: str, choices: list[str], format_choice: Callable[[str], str]) -> Any:
        options = ["", *choices]
        index = options.index(getattr(rule, field) or "")
        return (
            render_field(
                field, st.selectbox, label, options, index, format_func=lambda option: format_choice(option) or "Any"
            )
            or None
        )

    def render_number(field: str, label: str, **number_options: Any) -> Any:
        return render_field(field, render_optional_number, label, getattr(rule, field), **number_options)

    name_label = "Name" if existing_rule else "Name of a new rule"
    return {
        "name": render_field("name", st.text_input, name_label, rule.name, placeholder="Two must agree").strip(),
        "agree": render_field(
            "agree", st.multiselect, "Signals that must deviate together", signals, rule.agree, editor.get_signal_title
        ),
        "at_least": render_number("at_least", "At least so many", step=1, placeholder="All"),
        "min_hours": render_number("min_hours", "Least length, in hours", step=1.0, format="%g"),
        "signal": render_select("signal", "Only for events led by", signals, editor.get_signal_title),
        "direction": render_select("direction", "Direction", ["above", "below"], format_title),
        "min_size": render_number("min_size", "Least size, in its unit", step=1.0, format="%g"),
    }


def render_number_setting(form: Form, parent: DeltaGenerator, settings: BaseModel, name: str) -> Any:
    number_type = type(settings).model_fields[name].annotation or float
    options: dict[str, Any] = {
        "value": number_type(getattr(settings, name)),
        "step": number_type(1),
        "format": "%g" if number_type is float else None,
    }
    return form.render_field(name, st.number_input, get_setting_title(name, type(settings)), parent=parent, **options)


def render_remove_button(editor: SettingsEditor, name: str, items: Sequence[object], index: int) -> None:
    """Offer an expert to remove `items[index]` from the setting `name`, whose current value is `items`."""
    # With the item in the key, a click cannot remove another item that has moved to `index` meanwhile.
    if has_role(Role.EXPERT) and st.button("Remove", f"remove-{name}-{index}-{items[index]}"):
        editor.save_changes(Form(), {name: [*items[:index], *items[index + 1 :]]})
