"""The Help page: the manual's glossary."""

import streamlit as st

from monitor.core.paths import PROJECT_ROOT

with st.container(width=900):
    st.markdown((PROJECT_ROOT / "docs/reference/glossary.md").read_text(encoding="utf-8"))
