"""The progress of the job, on pages that wait for it."""

import streamlit as st

from monitor.status import is_run_abandoned, list_running_workers
from monitor.storage.database import Connection
from monitor.storage.runs import list_unfinished_runs
from monitor.web.session import get_site
from monitor.web.site import SiteSnapshot, get_database, read_site_snapshot
from monitor.web.templating import render_macro


def get_job_progress(connection: Connection) -> dict[str, object]:
    """Return the arguments of the macro `job_progress`, without the runs that a killed worker left unfinished."""
    running = [run for run in list_unfinished_runs(connection) if not is_run_abandoned(run)]
    return {"running": running, "has_worker": bool(list_running_workers(connection))}


def render_first_analysis_progress() -> None:
    """While any device has never been analysed, show the job's progress, and rerun the page as devices finish."""
    if pending_count := _count_unanalysed_devices(get_site()):
        _poll_first_analysis(pending_count)


@st.fragment(run_every=2)
def _poll_first_analysis(pending_count: int) -> None:
    with get_database().read() as connection:
        if _count_unanalysed_devices(read_site_snapshot(connection)) != pending_count:
            st.rerun()
        render_macro("components", "job_progress", **get_job_progress(connection))


def _count_unanalysed_devices(site: SiteSnapshot) -> int:
    return sum(device.state is None for device in site.devices.values())
