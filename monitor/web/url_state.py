"""Keeps a view's choices in the URL, so that a reload, Back and a pasted link show the same view.

Streamlit's `bind="query-params"` is not used, because it rejects links that set a bound parameter.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from math import ceil
from typing import Any
from urllib.parse import urlencode

import streamlit as st
from streamlit.elements.lib.mutable_tab_container import TabContainer

from monitor.core.time import VALID_YEARS, Span
from monitor.web.session import get_query_int

_MAX_EPOCH_SECONDS = 2**35  # the year 3058; a larger value in the URL could overflow `datetime`
_MAX_SEARCH_LENGTH = 200


def bind_to_url(name: str, value: object, resets: Collection[str] = ()) -> dict[str, Any]:
    """Return the options that make a widget show `value`, and write its changes to the URL parameter `name`.

    A change also removes the parameters in `resets` and, unless it is one itself, all page numbers. The widget must not
    be given a default value.
    """
    key = f"url-{name}"

    def update_url() -> None:
        page_names = [] if name.endswith("page") else [other for other in st.query_params if other.endswith("page")]
        update_query(dict.fromkeys([*resets, *page_names]) | {name: st.session_state[key]})

    if key not in st.session_state or st.session_state[key] != value:  # an assignment would interrupt typing
        st.session_state[key] = value
    return {"key": key, "on_change": update_url}


def bind_url_choice(
    name: str, options: Iterable[object], default: object, resets: Collection[str] = ()
) -> dict[str, Any]:
    """Like `bind_to_url`, for a widget that selects one of `options`."""
    return bind_to_url(name, get_query_choice(name, options, default), resets)


def update_query(values: dict[str, object]) -> None:
    """Set the URL parameters in `values`, and keep the others. None, False and an empty value remove a parameter."""
    st.query_params.from_dict(_format_parameters(get_query() | values))


def get_query(*excluded_names: str) -> dict[str, object]:
    return {name: st.query_params.get_all(name) for name in st.query_params if name not in excluded_names}


def build_url(page: str, **values: object) -> str:
    query = urlencode(_format_parameters(values), doseq=True)
    return f"{page}?{query}" if query else page


def get_query_choices[Option](name: str, options: Iterable[Option]) -> list[Option]:
    """Return the `options` that the URL parameter `name` lists, in its order."""
    texts = dict.fromkeys(st.query_params.get_all(name))
    options_by_text = {str(option): option for option in options} if texts else {}
    return [options_by_text[text] for text in texts if text in options_by_text]


def get_query_choice[Option, Default](name: str, options: Iterable[Option], default: Default) -> Option | Default:
    return next(iter(get_query_choices(name, options)), default)


def get_query_dates(name: str) -> tuple[date, ...]:
    """Return the first and the last day of a range, or fewer while the user is still selecting it."""
    with suppress(ValueError):
        days = sorted(map(date.fromisoformat, st.query_params.get_all(name)[:2]))
        return tuple(day for day in days if day.year in VALID_YEARS)
    return ()


def get_query_time(name: str) -> datetime | None:
    seconds = get_query_int(name)
    return None if seconds is None else datetime.fromtimestamp(min(seconds, _MAX_EPOCH_SECONDS), UTC)


def get_query_span() -> Span | None:
    """Return the span of the URL parameters `from` and `to`."""
    start, end = get_query_time("from"), get_query_time("to")
    return (start, end) if start and end else None


def set_query_span(span: Span | None) -> None:
    start, end = span or (None, None)
    update_query({"from": start, "to": end, "at": None})


def render_url_tabs(titles: Sequence[str], resets: Collection[str] = ()) -> Sequence[TabContainer]:
    """The URL parameter `tab` selects the open one."""
    options = bind_url_choice("tab", titles, titles[0], resets)
    if st.session_state.get("tab_titles") != titles:  # other titles make a new widget, which would open its first tab
        st.session_state["tab_titles"] = titles
        st.session_state[options["key"]] = get_query_choice("tab", titles, titles[0])
    return st.tabs(titles, **options)


def render_independent_tabs(renderers: Mapping[str, Callable[[], None]]) -> None:
    """Draw a tab for each title in `renderers`, and call only the open tab's. They share no URL parameter."""
    tabs = render_url_tabs(list(renderers), resets=list(st.query_params))
    for tab, render_content in zip(tabs, renderers.values(), strict=True):
        if tab.open:
            with tab:
                render_content()


def render_pager(row_count: int, page_size: int, name: str = "page") -> slice:
    """Return the rows of the page whose number is in the URL parameter `name`, which must end in "page"."""
    page_count = ceil(row_count / page_size)
    page_number = max(min(get_query_int(name) or 1, page_count), 1)
    if page_count > 1:
        st.pagination(page_count, **bind_to_url(name, page_number))
    return slice((page_number - 1) * page_size, page_number * page_size)


def render_search_field(placeholder: str, resets: Collection[str] = (), **widget_options: Any) -> str:
    """Return the URL parameter `q`, without surrounding whitespace."""
    text = st.query_params.get("q", "").replace("\0", "")[:_MAX_SEARCH_LENGTH]  # Postgres rejects NUL in text
    options = bind_to_url("q", text, resets) | widget_options
    st.text_input(
        "Search",
        max_chars=_MAX_SEARCH_LENGTH,
        type="search",
        placeholder=placeholder,
        label_visibility="collapsed",
        **options,
    )
    return text.strip()


def render_url_checkbox(label: str, name: str, resets: Collection[str] = ()) -> bool:
    return st.checkbox(label, **bind_to_url(name, bool(get_query_int(name)), resets))


def render_url_multiselect[Option](
    label: str,
    name: str,
    options: Collection[Option],
    format_option: Callable[[Option], str] = str,
    resets: Collection[str] = (),
    **widget_options: Any,
) -> list[Option]:
    binding = bind_to_url(name, get_query_choices(name, options), resets)
    return st.multiselect(label, options, format_func=format_option, **binding, **widget_options)


def _format_parameters(values: dict[str, object]) -> dict[str, list[str]]:
    def format_item(item: object) -> str:
        return str(int(item.timestamp()) if isinstance(item, datetime) else 1 if item is True else item)

    item_lists = {
        name: value if isinstance(value, list | tuple) else [value] for name, value in values.items() if value
    }
    return {name: list(map(format_item, items)) for name, items in item_lists.items()}
