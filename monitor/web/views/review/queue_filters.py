"""The filters of the Review page. The URL holds them, so other pages can link to exactly the events that they count."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import streamlit as st

from monitor.core.enums import Kind, Severity, Status
from monitor.core.formatting import format_title
from monitor.core.time import DAY
from monitor.storage.database import Connection
from monitor.storage.devices import list_signal_names
from monitor.storage.event_queries import EventFilter
from monitor.web.session import get_author, get_site
from monitor.web.site import SiteSnapshot
from monitor.web.url_state import (
    bind_to_url,
    bind_url_choice,
    get_query_choices,
    get_query_dates,
    render_search_field,
    render_url_checkbox,
    render_url_multiselect,
)
from monitor.web.widgets.times import render_date_range

RECENT_SCOPE, OLDER_SCOPE, FULL_SCOPE = "recent", "older", "all"
# The URL parameters that describe the open event, and not the queue.
EVENT_PARAMETERS = ("event", "from", "to", "show", "mean", "x", "y")

_SCOPE_TITLES = {RECENT_SCOPE: "7 days", OLDER_SCOPE: "Older", FULL_SCOPE: "All"}
_RECENT_LENGTH = 7 * DAY
_DEFAULT_FILTER = EventFilter(statuses=[Status.CANDIDATE], exclude_shelved=True)
_FLAG_LABELS = {
    "active": "Ongoing",
    "confirmed": "Confirmed faults",
    "disputed": "Disputed",
    "repeats": "Repeats of false alarms",
}


@dataclass(frozen=True)
class QueueSelection:
    """The values of the filter widgets. `dates`, if not empty, replaces `scope`."""

    base_filter: EventFilter
    scope: str = RECENT_SCOPE
    dates: tuple[date, ...] = ()
    is_filtered: bool = False  # by anything other than `scope`
    is_grouped: bool = False

    def to_event_filter(self, site: SiteSnapshot) -> EventFilter:
        if self.dates:
            span = site.time_formatter.get_day_span(self.dates[0], self.dates[-1])
            return replace(self.base_filter, overlapping=span)
        cutoff = site.latest_reading_at - _RECENT_LENGTH
        if self.scope == RECENT_SCOPE:
            return replace(self.base_filter, open_after=cutoff)
        return replace(self.base_filter, closed_by=cutoff if self.scope == OLDER_SCOPE else None)


def restrict_to_repeats(event_filter: EventFilter) -> EventFilter:
    return replace(event_filter, statuses=[Status.SET_ASIDE], repeats_only=True)


def render_queue_filters(connection: Connection) -> QueueSelection:
    """Without the URL parameter `period`, an unfiltered queue shows the recent events, and a filtered one all."""
    with st.container(horizontal=True, gap="xsmall", wrap=False):
        search_text = render_search_field("Search events", EVENT_PARAMETERS)
        with st.popover("Filter", icon=":material/filter_list:"):
            base_filter = replace(_render_filter_menu(connection), search_text=search_text)
            dates = render_date_range(**bind_to_url("dates", get_query_dates("dates"), EVENT_PARAMETERS))
    is_filtered = base_filter != _DEFAULT_FILTER or bool(dates)
    with st.container(horizontal=True, gap="small", wrap=False, vertical_alignment="center"):
        default_scope = FULL_SCOPE if is_filtered else RECENT_SCOPE
        scope = st.segmented_control(
            "Period",
            _SCOPE_TITLES,
            required=True,
            format_func=_SCOPE_TITLES.__getitem__,
            disabled=bool(dates),
            label_visibility="collapsed",
            width="stretch",
            **bind_url_choice("period", _SCOPE_TITLES, default_scope, EVENT_PARAMETERS),
        )
        is_grouped = render_url_checkbox("Group", "group")
    return QueueSelection(base_filter, scope or default_scope, dates, is_filtered, is_grouped)


def _render_filter_menu(connection: Connection) -> EventFilter:
    site = get_site()
    options: dict[str, Any] = {"resets": EVENT_PARAMETERS, "placeholder": "All"}
    device_ids = render_url_multiselect("Device", "device", site.devices, site.get_unique_title, **options)
    areas = site.areas and render_url_multiselect("Area", "area", site.areas, **options)
    signals = render_url_multiselect("Signal", "signal", list_signal_names(connection), **options)
    kinds = _render_pills("Kind", "kind", list(Kind))
    severities = _render_pills("Severity", "severity", list(reversed(Severity)))
    statuses = _render_pills("Status", "status", list(Status))
    with st.container(horizontal=True):
        flags = {name: render_url_checkbox(label, name, EVENT_PARAMETERS) for name, label in _FLAG_LABELS.items()}
        is_mine = render_url_checkbox("Assigned to me", "mine", EVENT_PARAMETERS)
        include_shelved = render_url_checkbox("Include shelved devices", "shelved", EVENT_PARAMETERS)
    event_filter = EventFilter(
        device_ids=device_ids or (),
        areas=areas or (),
        signals=signals or (),
        kinds=kinds or (),
        severities=severities or (),
        # Each flag selects events of its own statuses.
        statuses=statuses or ([] if any(flags.values()) else [Status.CANDIDATE]),
        assignee=get_author() if is_mine else "",
        active=flags["active"],
        confirmed=flags["confirmed"],
        disputed=flags["disputed"],
        exclude_shelved=not (include_shelved or device_ids),
    )
    return restrict_to_repeats(event_filter) if flags["repeats"] else event_filter


def _render_pills(label: str, name: str, options: list[str]) -> list[str]:
    binding = bind_to_url(name, get_query_choices(name, options), EVENT_PARAMETERS)
    return st.pills(label, options, selection_mode="multi", format_func=format_title, **binding)
