"""Renders Jinja macros as HTML elements of a page.

Streamlit parses widget labels and messages as Markdown, so text that users wrote must reach a page only through this
module, where Jinja escapes it. `templates/` has one file of macros for each view, and `components.html` for the macros
that several views use. The macros that the printable report also uses are in `monitor/transfer/templates/common.html`.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

import streamlit as st
from jinja2.environment import TemplateModule

from monitor.core.local_time import TimeFormatter
from monitor.transfer.templating import create_template_environment
from monitor.web.page_text import rewrite_for_page
from monitor.web.site import list_signal_titles

ASSET_DIRECTORY = Path(__file__).with_name("assets")

_environment = create_template_environment(Path(__file__).with_name("templates"))
_environment.filters |= {"signal_titles": list_signal_titles, "page_text": rewrite_for_page}


def render_macro(view_name: str, macro_name: str, /, **arguments: Any) -> None:
    """Call a macro of `templates/<view_name>.html` with `arguments`, and add its HTML to the page.

    Besides its arguments, a macro can read `time_formatter`, the `TimeFormatter` of the site's time zone.
    """
    site = st.session_state.get("site")  # None if the run failed before the site was read
    macro = getattr(_load_macros(view_name, site and site.time_formatter), macro_name)
    st.html(f'<div class="pm">{macro(**arguments)}</div>')


def render_notice(text: str, level: str = "info", link: tuple[str, str] | None = None) -> None:
    """Show `text` in a box. `level` is "info", "warning" or "error", and `link` is (URL, link text)."""
    render_macro("components", "notice", text=text, level=level, link=link)


def read_asset(file_name: str) -> str:
    return (ASSET_DIRECTORY / file_name).read_text(encoding="utf-8")


@lru_cache
def _load_macros(view_name: str, time_formatter: TimeFormatter | None) -> TemplateModule:
    # `with_links` makes the macros of common.html write links, which the printable report omits.
    context = {"time_formatter": time_formatter, "with_links": True}
    return _environment.get_template(f"{view_name}.html").make_module(context)
