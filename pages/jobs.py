"""The Jobs page: the scheduled job's workers, schedule, progress, failures and finished runs."""

import streamlit as st

from monitor.core.enums import Role
from monitor.status import list_failures, list_running_workers
from monitor.storage.runs import is_run_requested, list_processors, list_recent_runs, request_run
from monitor.storage.settings import get_site_settings
from monitor.web.session import get_author, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.widgets.progress import get_job_progress

MAX_RUNS = 20


def handle_run_now() -> None:
    with write_transaction("A run was asked for") as connection:
        request_run(connection, get_author())


@st.fragment(run_every=2)
def render_overview() -> None:
    with get_database().read() as connection:
        render_macro(
            "jobs",
            "overview",
            workers=list_running_workers(connection),
            processors=list_processors(connection),
            site_settings=get_site_settings(connection),
            is_run_requested=is_run_requested(connection),
            progress=get_job_progress(connection),
            failures=list_failures(connection),
            finished_runs=[run for run in list_recent_runs(connection, MAX_RUNS) if run.finished_at],
        )


with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Jobs")
    st.button(
        "Run now",
        type="primary",
        icon=":material/play_arrow:",
        on_click=handle_run_now,
        disabled=not has_role(Role.REVIEWER),
    )
render_overview()
