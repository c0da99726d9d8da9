"""The Fleet page: every device's state, open events and recent days."""

from functools import partial

import pandas as pd
import streamlit as st

from monitor.storage.database import Connection
from monitor.storage.event_counts import count_events_by_device
from monitor.storage.event_queries import EventFilter
from monitor.web.session import get_refreshed_site, get_site
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import build_url, render_pager, render_search_field
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.fleet.heat_map import build_heat_map, list_heat_map_days
from monitor.web.views.fleet.rows import (
    FleetRow,
    build_fleet_export,
    filter_fleet_rows,
    list_fleet_rows,
    summarize_fleet,
)
from monitor.web.views.fleet.trends import render_trends
from monitor.web.widgets.devices import render_area_filter
from monitor.web.widgets.exports import render_export_menu
from monitor.web.widgets.progress import render_first_analysis_progress

PAGE_SIZE = 20


def load_export(connection: Connection) -> pd.DataFrame:
    return build_fleet_export(filter_fleet_rows(list_fleet_rows(connection, site), search_text, areas))


def render_summary(connection: Connection, rows: list[FleetRow]) -> None:
    """A link to Review that names devices includes shelved ones, so it names only the others."""
    unshelved_ids = [row.device.id for row in rows if not row.is_shelved]
    active_counts = count_events_by_device(connection, EventFilter(active=True))
    render_macro(
        "fleet",
        "summary_cards",
        summary=summarize_fleet(rows),
        active_count=sum(active_counts.get(device_id, 0) for device_id in unshelved_ids),
        build_review_url=partial(build_url, "review", area=areas, device=search_text and unshelved_ids),
        cases_url=build_url("cases", area=areas, device=search_text and [row.device.id for row in rows]),
    )


@st.fragment(run_every=60)
def render_overview() -> None:
    with get_database().read() as connection:
        current_site = get_refreshed_site(connection)
        rows = filter_fleet_rows(list_fleet_rows(connection, current_site), search_text, areas)
        render_summary(connection, rows)
        render_trends(connection, [row.device for row in rows])
        table_container = st.container()
        visible_rows = rows[render_pager(len(rows), PAGE_SIZE)]
        cells = build_heat_map(connection, current_site, visible_rows)
    with table_container:
        days = list_heat_map_days(current_site)
        render_macro(
            "fleet", "device_table", rows=visible_rows, cells=cells, days=days, has_areas=bool(current_site.areas)
        )


render_welcome_if_empty()
site = get_site()
with st.container(horizontal=True, vertical_alignment="center"):
    st.title("Fleet")
    search_text = render_search_field("Find a device", live=True, width=220)
    areas = render_area_filter(site, width=240)
    render_export_menu(devices=load_export)
render_first_analysis_progress()
render_overview()
