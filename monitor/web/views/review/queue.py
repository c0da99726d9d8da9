"""The left side of the Review page: the queue's counts, its list, and which event is open."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import streamlit as st

from monitor.core.enums import Role, State
from monitor.core.formatting import format_count
from monitor.storage.cases import count_open_cases
from monitor.storage.database import Connection
from monitor.storage.event_queries import (
    EventFilter,
    StoredEvent,
    count_events,
    list_events_by_ids,
    list_newest_events,
    list_ranked_event_ids,
)
from monitor.transfer.page_exports import build_events_frame
from monitor.web.session import get_query_int, get_site, has_role, is_first_page_run
from monitor.web.site import SiteSnapshot, get_database
from monitor.web.templating import render_macro
from monitor.web.url_state import build_url, get_query, update_query
from monitor.web.views.review.queue_filters import (
    EVENT_PARAMETERS,
    OLDER_SCOPE,
    RECENT_SCOPE,
    QueueSelection,
    restrict_to_repeats,
)
from monitor.web.widgets.exports import render_export_menu

_OTHER_SCOPE = {RECENT_SCOPE: OLDER_SCOPE, OLDER_SCOPE: RECENT_SCOPE}
_QUEUE_PAGE_SIZE = 25
_MAX_QUEUE_LENGTH = 500


@dataclass(frozen=True)
class QueueSnapshot:
    """The ranked event ids at the time when the queue was opened, so that new events do not reorder the list."""

    selection: QueueSelection
    event_filter: EventFilter
    ids: list[int]
    groups: list[list[int]] = field(default_factory=list)  # if `selection.is_grouped`: `ids`, split by problem

    def get_page_slice(self, event_id: int | None) -> slice:
        """Return the page of `ids` that contains `event_id`, or else the first page."""
        start = self._get_index(event_id) // _QUEUE_PAGE_SIZE * _QUEUE_PAGE_SIZE
        return slice(start, start + _QUEUE_PAGE_SIZE)

    def get_adjacent_id(self, event_id: int, offset: int) -> int | None:
        """Return the id at `offset` from `event_id`, or the first id if `event_id` is not in the queue."""
        index = self.ids.index(event_id) + offset if event_id in self.ids else 0
        return self.ids[index] if 0 <= index < len(self.ids) else None

    def find_next_matching_id(self, connection: Connection, event_id: int | None) -> int | None:
        """Return the next id after `event_id`, wrapping around, whose event still matches the filter.

        This skips the events that other users have reviewed since the snapshot was read.
        """
        matching_ids = self._read_matching_ids(connection) - {event_id}
        index = self._get_index(event_id)
        return next((next_id for next_id in self.ids[index:] + self.ids[:index] if next_id in matching_ids), None)

    def count_new_events(self, connection: Connection) -> int:
        """Count the events that a new snapshot would add."""
        return len(self._read_matching_ids(connection) - set(self.ids))

    def _get_index(self, event_id: int | None) -> int:
        return self.ids.index(event_id) if event_id in self.ids else 0

    def _read_matching_ids(self, connection: Connection) -> set[int]:
        return set(list_ranked_event_ids(connection, self.event_filter, _MAX_QUEUE_LENGTH))


def read_queue_snapshot(connection: Connection, selection: QueueSelection, site: SiteSnapshot) -> QueueSnapshot:
    event_filter = selection.to_event_filter(site)
    event_ids = list_ranked_event_ids(connection, event_filter, _MAX_QUEUE_LENGTH)
    if not selection.is_grouped:
        return QueueSnapshot(selection, event_filter, event_ids)
    groups = _group_by_problem(list_events_by_ids(connection, event_ids))
    return QueueSnapshot(selection, event_filter, list(chain.from_iterable(groups)), groups)


def _group_by_problem(events: Sequence[StoredEvent]) -> list[list[int]]:
    """Group the events with equal symptoms and leading signals, on any device. A group has its first event's rank."""
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for event in events:
        groups[event.symptom, *event.signal_names[:1]].append(event.id)
    return list(groups.values())


def get_queue_snapshot() -> QueueSnapshot | None:
    """Return this session's snapshot, if it has one."""
    snapshot: QueueSnapshot | None = st.session_state.get("queue_snapshot")
    return snapshot


def discard_queue_snapshot() -> None:
    """Make the next run of the Review page read the queue again."""
    st.session_state.pop("queue_snapshot", None)


def resolve_queue_position(connection: Connection, selection: QueueSelection) -> tuple[QueueSnapshot, int | None]:
    """Return the queue, and the id of the event to show. The id is kept in the URL, so it survives a reload.

    The queue is read again when the page is opened, when `selection` changes, and when no event in it is left.
    """
    snapshot = None if is_first_page_run() else get_queue_snapshot()
    event_id = get_query_int("event")
    if snapshot and snapshot.selection != selection:
        snapshot = None
    if snapshot and event_id is None:
        event_id = snapshot.find_next_matching_id(connection, None)
    if snapshot is None or event_id is None:
        snapshot = st.session_state["queue_snapshot"] = read_queue_snapshot(connection, selection, get_site())
        event_id = event_id or next(iter(snapshot.ids), None)
    select_event(event_id)
    return snapshot, event_id


def select_event(event_id: int | None) -> None:
    """Set the URL parameter `event`. With None, the next run opens the first event that is still in the queue."""
    if get_query_int("event") != event_id:
        update_query(dict.fromkeys(EVENT_PARAMETERS) | {"event": event_id})


def _count_selected_events(connection: Connection, selection: QueueSelection) -> int:
    return count_events(connection, selection.to_event_filter(get_site()))


def render_review_tabs(connection: Connection, current_page: str) -> None:
    """Link the three pages under the menu entry Review."""
    case_count = sum(count_open_cases(connection).values())
    render_macro("queue", "review_tabs", current_page=current_page, case_count=case_count)


def render_queue(connection: Connection, snapshot: QueueSnapshot, event_id: int | None) -> None:
    """Draw the counts, and the page of the queue that contains the open event, `event_id`."""
    _render_counts(snapshot)
    if not snapshot.ids:
        return
    page = snapshot.get_page_slice(event_id)
    render_macro(
        "queue",
        "event_list",
        events=list_events_by_ids(connection, snapshot.ids[page]),
        open_event_id=event_id,
        groups={member_id: group for group in snapshot.groups for member_id in group},
        build_event_url=lambda target_id: build_url("review", **get_query(*EVENT_PARAMETERS), event=target_id),
        can_review=has_role(Role.REVIEWER),
        previous_id=snapshot.ids[page.start - 1] if page.start else None,
        next_id=snapshot.ids[page.stop] if page.stop < len(snapshot.ids) else None,
    )
    render_export_menu(
        events=lambda connection: build_events_frame(connection, list_newest_events(connection, snapshot.event_filter))
    )


@st.fragment(run_every=5)
def _render_counts(snapshot: QueueSnapshot) -> None:
    """This is the only element of the queue that reruns on a timer. Its height is constant, so the list never moves."""
    selection, event_filter = snapshot.selection, snapshot.event_filter
    shows_recent = selection.scope == RECENT_SCOPE and not selection.dates
    with get_database().read() as connection:
        count, new_count = count_events(connection, event_filter), snapshot.count_new_events(connection)
        older_count = _count_selected_events(connection, replace(selection, scope=OLDER_SCOPE)) if shows_recent else 0
        shelved_count = count_events(connection, replace(event_filter, exclude_shelved=False)) - count
        repeat_count = 0 if event_filter.repeats_only else count_events(connection, restrict_to_repeats(event_filter))
    with st.container(horizontal=True, vertical_alignment="center", wrap=False, key="queue-counts", gap="xsmall"):
        render_macro(
            "queue",
            "counts",
            count=count,
            older_count=older_count,
            shelved_count=shelved_count,
            repeat_count=repeat_count,
            repeats_url=build_url("review", **get_query(*EVENT_PARAMETERS) | {"period": selection.scope, "repeats": 1}),
            shows_repeats=event_filter.repeats_only,
            is_filtered=selection.is_filtered,
        )
        if new_count and st.button(f"Show {new_count} new", size="small", type="primary"):
            discard_queue_snapshot()
            st.rerun()
        if selection.is_filtered and st.button("Clear", size="small"):
            st.query_params.clear()
            st.rerun()


def render_empty_queue(connection: Connection, selection: QueueSelection) -> None:
    """Say why the queue is empty, and offer the other scope if that has events."""
    other_scope = _OTHER_SCOPE.get(selection.scope, selection.scope)
    other_count = 0 if selection.dates else _count_selected_events(connection, replace(selection, scope=other_scope))
    device_states = {device.state for device in get_site().devices.values()}
    render_macro(
        "queue",
        "empty_queue",
        is_filtered=selection.is_filtered,
        is_analysing=None in device_states,
        is_learning=device_states == {State.LEARNING.label},
        shows_older=selection.scope == OLDER_SCOPE,
        other_scope_count=other_count,
    )
    if other_count:
        label = f"Open {format_count(other_count, 'older event' if other_scope == OLDER_SCOPE else 'recent event')}"
        with st.container(horizontal_alignment="center"):
            st.button(label, type="primary", on_click=update_query, args=[{"period": other_scope}])
