"""Keeps what is typed in a tab while another is open."""

import streamlit as st
from streamlit.elements.lib.mutable_tab_container import TabContainer

from monitor.web.session import is_first_page_run


def has_been_opened(tab: TabContainer, title: str) -> bool:
    """Whether the tab is open, or was since the page was opened. Drawing such a tab keeps what is typed in it."""
    key = f"opened-{title}"
    st.session_state[key] = was_opened = bool(tab.open or (st.session_state.get(key) and not is_first_page_run()))
    return was_opened
