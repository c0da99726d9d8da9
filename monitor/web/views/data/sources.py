"""The Sources tab of the Data page: the status of each source, and the form that adds, tests and changes one."""

import zlib
from pathlib import Path
from typing import Any

import streamlit as st

from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.ingest.preview import preview_source
from monitor.ingest.sources import build_source_settings, delete_source, request_pull, save_source
from monitor.settings.sources import SOURCE_KINDS, SourceKind, SourceSettings
from monitor.status import list_source_statuses
from monitor.storage.settings import get_site_settings
from monitor.web.forms import Form
from monitor.web.session import get_author, get_session_value, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.data.source_fields import list_other_fields, render_source_fields, render_source_preview

# Counters in the session state. They are part of widget keys, so incrementing one resets the form or the tag table.
_SAVE_COUNT_KEY = "source_save_count"
_TEST_COUNT_KEY = "source_test_count"


def render_sources_tab() -> None:
    _render_source_table()
    if not has_role(Role.ADMIN):
        render_notice("An admin sets the sources up.")
        return
    name = st.query_params.get("source", "")
    with get_database().read() as connection:
        source = get_site_settings(connection).sources.get(name)
    with st.container(horizontal=True, vertical_alignment="center"):
        if source:
            kind = SOURCE_KINDS[source.kind]
            render_macro("sources", "source_heading", name=name, kind_title=kind.title)
            st.button("Pull now", on_click=_on_pull, args=[name])
            with st.popover("Remove"):
                st.button("Remove it, and keep its readings", on_click=_on_remove, args=[name])
        else:
            st.markdown("**Add a source**", width="content")
            kind = _render_kind_picker()
    _render_source_form(name if source else None, kind, source)


@st.fragment(run_every=3)
def _render_source_table() -> None:
    with get_database().read() as connection:
        statuses = list_source_statuses(connection)
    render_macro("sources", "source_table", statuses=statuses, kinds=SOURCE_KINDS, can_edit=has_role(Role.ADMIN))


def _render_kind_picker() -> SourceKind:
    kind_name = st.radio(
        "Kind",
        SOURCE_KINDS,
        format_func=lambda name: SOURCE_KINDS[name].title,
        horizontal=True,
        label_visibility="collapsed",
    )
    return SOURCE_KINDS[kind_name]


def _render_source_form(name: str | None, kind: SourceKind, source: SourceSettings | None) -> None:
    """Render the form for the stored `source`, or for a new source if `name` and `source` are None."""
    stored_values = source.model_dump() if source else {}
    checksum = zlib.crc32(f"{name}{stored_values}".encode())  # resets the form when the stored settings change
    key = f"source-{kind.name}-{get_session_value(_SAVE_COUNT_KEY, 0)}-{checksum}"
    tags_key, preview_key = f"{key}-tags", f"{key}-preview"
    form = Form(default_field=kind.basic_fields[0])  # where the data is
    with st.form(key, border=False, enter_to_submit=False):
        entered_name = name or form.render_field("name", st.text_input, "Name", key=f"{key}-name", width=360).strip()
        values = render_source_fields(form, kind, kind.basic_fields, stored_values, key)
        with st.expander("More settings"):
            values |= render_source_fields(form, kind, list_other_fields(kind, kind.basic_fields), stored_values, key)
        with st.container(horizontal=True):
            is_test_clicked = st.form_submit_button("Test")
            is_save_clicked = st.form_submit_button("Save", type="primary")
    values["tags"] = get_session_value(tags_key, stored_values.get("tags", {}))
    with form.catch_errors():
        _check_directories_are_absolute(kind, values)
        if is_save_clicked:
            _save_form(form, entered_name, kind, values, is_new=name is None)
        if is_test_clicked:
            _test_form(name, kind, values, preview_key)
    if last_test := st.session_state.get(preview_key):
        test_count, preview, tags = last_test
        st.session_state[tags_key] = render_source_preview(preview, tags, f"{key}-table-{test_count}") or tags


def _check_directories_are_absolute(kind: SourceKind, values: dict[str, Any]) -> None:
    """Refuse a relative directory, because a browser's user does not know the server's working directory."""
    for field_name in kind.directory_fields:
        if values.get(field_name) and not Path(values[field_name]).expanduser().is_absolute():
            raise Refusal("Give the folder's full path on the server.", field=field_name)


def _test_form(name: str | None, kind: SourceKind, values: dict[str, Any], preview_key: str) -> None:
    """Preview the unsaved settings, and keep the result in the session state under `preview_key`."""
    st.session_state.pop(preview_key, None)
    test_count = st.session_state[_TEST_COUNT_KEY] = get_session_value(_TEST_COUNT_KEY, 0) + 1
    with get_database().read() as connection:
        source = build_source_settings(connection, name, kind.name, values)
    with st.spinner("Connecting"):
        preview = preview_source(source, get_site().time_formatter.zone)
    st.session_state[preview_key] = test_count, preview, source.tags


def _save_form(form: Form, name: str, kind: SourceKind, values: dict[str, Any], is_new: bool) -> None:
    with write_transaction("The source is saved.", form=form, on_commit=_reset_form) as connection:
        if is_new and name in get_site_settings(connection).sources:
            raise Refusal(f"There is a source {name!r} already. Choose another name.", field="name")
        save_source(connection, name, kind.name, values, get_author())
        request_pull(connection, name, get_author())


def _reset_form() -> None:
    st.session_state[_SAVE_COUNT_KEY] += 1


def _on_pull(name: str) -> None:
    with write_transaction("A pull was asked for") as connection:
        request_pull(connection, name, get_author())


def _on_remove(name: str) -> None:
    with write_transaction("The source is removed. Its readings stay.") as connection:
        delete_source(connection, name, get_author())
