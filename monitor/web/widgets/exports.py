"""The menu that offers a page's tables as files."""

import re
from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from monitor.core.time import Span, get_current_time
from monitor.storage.database import Connection
from monitor.transfer.page_exports import serialize_csv
from monitor.transfer.workbook import serialize_workbook
from monitor.web.session import get_site
from monitor.web.site import get_database

TableLoader = Callable[[Connection], pd.DataFrame]
_EXPORT_SUFFIXES = {"Excel": ".xlsx", "CSV": ".csv"}


def render_export_menu(period: Span | None = None, subject: str = "", /, **loaders: TableLoader) -> None:
    """Offer each table as Excel and CSV. A loader runs only when its button is clicked.

    A file is named after `subject`, the table's keyword and `period`.
    """
    time_formatter = get_site().time_formatter

    def build_file(name: str, suffix: str) -> bytes:
        with get_database().read() as connection:
            frame = loaders[name](connection)
        if suffix == ".csv":
            return serialize_csv(frame, time_formatter.zone)
        return serialize_workbook({name.capitalize(): frame}, time_formatter, period)

    with st.popover("Export", icon=":material/download:"):
        for name in loaders:
            for format_name, suffix in _EXPORT_SUFFIXES.items():
                st.download_button(
                    f"{name.capitalize()} as {format_name}",
                    partial(build_file, name, suffix),
                    build_file_name(f"{subject} {name}", period, suffix),
                    on_click="ignore",
                    type="tertiary",
                )


def build_file_name(title: str, period: Span | None, suffix: str) -> str:
    """Return a name such as "WT81-events-December-2012.xlsx". Without `period`, it has today's date."""
    time_formatter = get_site().time_formatter
    dates = time_formatter.format_date_range(period) if period else time_formatter.to_local(get_current_time()).date()
    return re.sub(r"\W+", "-", f"{title} {dates}".replace("–", "to")).strip("-") + suffix
