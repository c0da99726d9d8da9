"""The Search tab: starts a search for settings, and applies one of its points."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from monitor.core.enums import Role
from monitor.core.formatting import format_count
from monitor.status import list_running_workers
from monitor.storage.runs import request_run
from monitor.storage.settings import get_all_device_settings
from monitor.tuning.descriptions import format_non_voter_warning, format_point_parameters, format_recommendation
from monitor.tuning.repository import StoredSearch, find_latest_search, find_search
from monitor.tuning.runner import (
    apply_search_point,
    cancel_search,
    count_labelled_faults,
    parse_search_result,
    request_search,
)
from monitor.tuning.search import FOLD_COUNT
from monitor.tuning.search_spaces import SEARCH_SPACES
from monitor.tuning.search_state import describe_fault_shortage
from monitor.web.session import get_author, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro, render_notice
from monitor.web.url_state import bind_url_choice
from monitor.web.views.tuning.applied import flash_applied

POLL_SECONDS = 2


def render_search_tab(device_ids: Sequence[int], toolbar: DeltaGenerator) -> None:
    """Draw the latest search over `device_ids`, or over all devices if that is empty. The controls go in `toolbar`."""

    def start_search() -> None:
        with write_transaction() as connection:
            request_search(connection, space_name, device_ids, get_author())
            request_run(connection, get_author())

    space_name = toolbar.segmented_control(
        "What to search",
        SEARCH_SPACES,
        required=True,
        format_func=lambda name: SEARCH_SPACES[name].short_title,
        label_visibility="collapsed",
        **bind_url_choice("search", SEARCH_SPACES, next(iter(SEARCH_SPACES))),
    )
    with get_database().read() as connection:
        search = find_latest_search(connection, space_name, device_ids)
        fault_count = count_labelled_faults(connection, device_ids)
    description = SEARCH_SPACES[space_name].description
    st.caption(f"{description} It looks for the most labelled faults with the fewest other candidates.")
    if search and not search.finished_at:
        _poll_search(search.id)
        return

    shortage = describe_fault_shortage(fault_count)
    if has_role(Role.EXPERT):
        toolbar.button(
            "Search again" if search else "Search",
            type="secondary" if search and search.result else "primary",
            on_click=start_search,
            disabled=bool(shortage),
        )
    if search and search.result:
        _render_search_result(search)
    elif shortage:
        render_notice(shortage, link=("review", "Review events"))
    elif search:
        render_notice(search.error or "", "warning")
    else:
        fault_text = format_count(fault_count, "labelled fault")
        role_hint = "" if has_role(Role.EXPERT) else " An expert or an admin can start one."
        render_notice(f"No search has been made yet. It would go by {fault_text}.{role_hint}")


@st.fragment(run_every=POLL_SECONDS)
def _poll_search(search_id: int) -> None:
    """Show the search's progress, and rerun the page once it has finished."""

    def stop_search() -> None:
        with write_transaction() as connection:
            cancel_search(connection, search_id, get_author())

    with get_database().read() as connection:
        search = find_search(connection, search_id)
        has_worker = bool(list_running_workers(connection))
    if search is None or search.finished_at:
        st.rerun()
    render_macro("tuning", "search_progress", search=search, has_worker=has_worker)
    if has_role(Role.EXPERT):
        st.button("Stop", on_click=stop_search)


def _render_search_result(search: StoredSearch) -> None:
    def apply_selected_point() -> None:
        with write_transaction() as connection:
            flash_applied(apply_search_point(connection, search, point_number, get_author()))

    result = parse_search_result(search)
    front, device_count = result.front, len(result.base_values_by_device)
    render_macro(
        "tuning",
        "search_result",
        front=front,
        recommendation=format_recommendation(front),
        device_count=device_count,
        fold_count=FOLD_COUNT,
        finished_at=search.finished_at,
    )
    if not front.points:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        point_number = st.selectbox(
            "Point",
            range(1, len(front.points) + 1),
            index=front.points.index(front.recommended_point or front.points[-1]),
            format_func=lambda number: f"Point {number}",
            key=f"tuning-point-{search.id}",
            label_visibility="collapsed",
            width=140,
        )
        point = front.points[point_number - 1]
        if has_role(Role.EXPERT):
            st.button(
                f"Apply to {format_count(device_count, 'device')}",
                type="primary" if point is front.recommended_point else "secondary",
                on_click=apply_selected_point,
            )
    with get_database().read() as connection:
        warning = format_non_voter_warning(result, get_all_device_settings(connection))
    render_macro("tuning", "point_parameters", parameters=format_point_parameters(result, point), warning=warning)
