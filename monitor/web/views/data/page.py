"""The Data page's heading and tabs. It is also the start page of a site without devices."""

import streamlit as st

from monitor.core.enums import Role, State, Status
from monitor.core.paths import PROJECT_ROOT
from monitor.settings.sources import FileSourceSettings
from monitor.sources.files.directory import list_data_files
from monitor.status import list_failures
from monitor.storage.checkpoints import get_changed_device_ids
from monitor.storage.event_queries import EventFilter, count_events, list_ranked_event_ids
from monitor.web.page_text import rewrite_for_page
from monitor.web.session import get_site, has_role
from monitor.web.site import get_database, read_site_snapshot
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import render_independent_tabs
from monitor.web.views.data.context import render_context_tab
from monitor.web.views.data.imports import render_imports_tab
from monitor.web.views.data.quality import render_quality_tab
from monitor.web.views.data.sources import render_sources_tab
from monitor.web.views.data.upload import (
    UPLOAD_RESULTS_KEY,
    load_files_with_progress,
    open_upload_outcome,
    render_upload_tab,
)
from monitor.web.widgets.progress import get_job_progress


def render_data_page() -> None:
    # One container whatever it holds, so that the tabs keep their position and state when the first device appears.
    with st.container():
        if get_site().devices:
            st.title("Data")
            if st.session_state.get(UPLOAD_RESULTS_KEY):
                _render_analysis_status()
        else:
            _render_welcome()
    tabs = {"Upload": render_upload_tab} if has_role(Role.EXPERT) else {}
    tabs |= {"Sources": render_sources_tab, "Imports": render_imports_tab, "Quality": render_quality_tab}
    tabs |= {"Alarm logs": render_context_tab} if get_site().devices else {}
    render_independent_tabs(tabs)


def render_welcome_if_empty() -> None:
    """If the site has no devices, render the Data page instead of the calling page, and stop the script."""
    if not get_site().devices:
        render_data_page()
        st.stop()


def _render_welcome() -> None:
    render_macro("data", "welcome")
    if not has_role(Role.EXPERT):
        render_notice("An expert or an admin can load readings.")
    elif st.button("Load the sample plant", type="primary"):
        paths = list_data_files(PROJECT_ROOT / "sample_data" / "readings")
        open_upload_outcome(load_files_with_progress(dict.fromkeys(paths, FileSourceSettings.model_validate({}))))
    _poll_for_first_device()


@st.fragment(run_every=3)
def _poll_for_first_device() -> None:
    """Rerun the page once a source has created a device. Until then, show the failures that may prevent it."""
    with get_database().read() as connection:
        if read_site_snapshot(connection).devices:
            st.rerun()
        for failure in list_failures(connection):
            render_notice(rewrite_for_page(failure.message), "error")


@st.fragment(run_every=1)
def _render_analysis_status() -> None:
    """After an upload, show the progress of the analysis and a link to the first event."""
    with get_database().read() as connection:
        states = {device.state for device in read_site_snapshot(connection).devices.values()}
        candidates = EventFilter(statuses=[Status.CANDIDATE])
        render_macro(
            "data",
            "analysis_status",
            event_count=count_events(connection, candidates),
            first_event_id=next(iter(list_ranked_event_ids(connection, candidates, 1)), None),
            is_done=None not in states and not get_changed_device_ids(connection),
            is_learning=State.LEARNING.label in states,
            job_progress=get_job_progress(connection),
        )
