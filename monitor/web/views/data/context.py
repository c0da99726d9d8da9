"""The tab of the Data page that imports and removes alarm logs and work orders."""

import streamlit as st

from monitor.core.enums import Role
from monitor.storage.context import list_context_files
from monitor.transfer.context_import import ContextOptions, read_context_file, remove_context_file, store_context_table
from monitor.web.forms import Form, read_uploaded_file, render_table_uploader
from monitor.web.page_text import CHOICE_TITLES, rewrite_for_page
from monitor.web.session import get_author, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.views.data.source_fields import TIMEZONE_NAMES


def render_context_tab() -> None:
    st.caption("Alarms and work orders show on the charts and beside events. They teach the models nothing.")
    if has_role(Role.EXPERT):
        _render_import_form()
    with get_database().read() as connection:
        files = list_context_files(connection)
    for file in files:
        with st.container(horizontal=True, vertical_alignment="center", width=900):
            render_macro("investigation", "context_file", file=file)
            if has_role(Role.EXPERT):
                with st.popover("Remove"):
                    st.button(
                        "Delete its entries", f"remove-{file.file_name}", on_click=_remove_file, args=[file.file_name]
                    )


def _render_import_form() -> None:
    site, form = get_site(), Form(default_field="file", outcome="Nothing was imported.")
    with st.form("context", width=900):
        file = render_table_uploader(form, "CSV or Excel, with a device, a start, a text and perhaps an end")
        device_column, zone_column, order_column = st.columns(3)
        device_id = form.render_field(
            "device",
            st.selectbox,
            "Device",
            site.devices,
            None,
            format_func=site.get_unique_title,
            parent=device_column,
            placeholder="As the file says",
        )
        timezone = form.render_field(
            "timezone",
            st.selectbox,
            "Time zone",
            TIMEZONE_NAMES,
            None,
            parent=zone_column,
            placeholder=site.time_formatter.zone,
        )
        date_order = form.render_field(
            "date_order",
            st.selectbox,
            "Date order",
            ("dmy", "mdy", "ymd"),
            None,
            format_func=CHOICE_TITLES.get,
            parent=order_column,
            placeholder="Automatic",
        )
        if st.form_submit_button("Import the log", type="primary"):
            options = ContextOptions(site.devices[device_id].name if device_id else None, timezone, date_order)
            with form.catch_errors():
                _import_file(*read_uploaded_file(file), options)


def _import_file(file_name: str, content: bytes, options: ContextOptions) -> None:
    with get_database().read() as connection:
        table = read_context_file(connection, file_name, content, options)
    with get_database().write() as connection:
        report = store_context_table(connection, table, get_author())
    render_notice(rewrite_for_page("\n".join(report)), "warning" if table.skipped_texts else "info")


def _remove_file(file_name: str) -> None:
    with write_transaction("The entries are deleted") as connection:
        remove_context_file(connection, file_name, get_author())
