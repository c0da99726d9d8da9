"""The Imports tab, which lists and undoes imports."""

import streamlit as st

from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.ingest.undo import list_import_with_dependents, undo_import
from monitor.storage.imports import format_source_origin, list_latest_imports
from monitor.storage.runs import request_run
from monitor.storage.settings import get_site_settings
from monitor.web.session import get_author, get_query_int, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import render_search_field
from monitor.web.views.data.upload import UPLOAD_RESULTS_KEY

_MAX_LISTED_IMPORTS = 50


def render_imports_tab() -> None:
    can_undo = has_role(Role.EXPERT)
    if can_undo and (import_id := get_query_int("undo")):
        _render_undo_confirmation(import_id)
    search = render_search_field("Search by file, source or device", width=360)
    with get_database().read() as connection:
        records = list_latest_imports(connection, _MAX_LISTED_IMPORTS, search)
    render_macro("data", "import_table", records=records, limit=_MAX_LISTED_IMPORTS, can_undo=can_undo)


def _render_undo_confirmation(import_id: int) -> None:
    try:
        with get_database().read() as connection:
            record, *dependents = list_import_with_dependents(connection, import_id)
            source_names = get_site_settings(connection).sources
    except Refusal:
        return  # it is undone already, which the table shows
    is_from_source = record.origin in map(format_source_origin, source_names)
    with st.container(border=True):
        render_macro(
            "data", "undo_confirmation", record=record, dependent_count=len(dependents), is_from_source=is_from_source
        )
        with st.container(horizontal=True):
            st.button("Undo the import", type="primary", on_click=_on_undo, args=[import_id, bool(dependents)])
            st.button("Keep it", on_click=_close_undo_confirmation)


def _close_undo_confirmation() -> None:
    st.query_params.pop("undo", None)


def _on_undo(import_id: int, with_later: bool) -> None:
    _close_undo_confirmation()
    st.session_state.pop(UPLOAD_RESULTS_KEY, None)
    with write_transaction("The import is undone. Its devices are being analysed again.") as connection:
        undo_import(connection, import_id, get_author(), with_later)
        request_run(connection, get_author())
