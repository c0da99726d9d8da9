"""The layout around every page: navigation, styles, the user's name, warning banners and the flash message."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from urllib.parse import parse_qs, urlsplit

import streamlit as st

from monitor.alerts.outbox import get_target_states
from monitor.auth.credentials import MAX_NAME_LENGTH
from monitor.core.formatting import format_count
from monitor.core.time import DAY, get_current_time
from monitor.errors import Refusal
from monitor.status import list_failures, list_running_workers
from monitor.storage.database import Connection
from monitor.storage.pause import PAUSE_ADVICE, PAUSE_HEADLINE, is_site_paused
from monitor.transfer.templating import COMMON_TEMPLATE_DIRECTORY
from monitor.web.auth.principal import get_principal
from monitor.web.forms import format_refusal
from monitor.web.routes import PLOTLY_PATH
from monitor.web.session import NAME_COOKIE, get_entered_name, get_refreshed_site, pop_flash_message
from monitor.web.site import SiteSnapshot, get_database, list_stale_devices, read_site_snapshot
from monitor.web.templating import ASSET_DIRECTORY, read_asset, render_macro, render_notice

_STYLESHEETS = [COMMON_TEMPLATE_DIRECTORY / "common.css", *sorted(ASSET_DIRECTORY.glob("*.css"))]
_STYLE_ELEMENT = f"<style>{''.join(path.read_text(encoding='utf-8') for path in _STYLESHEETS)}</style>"
_BRIDGE_SCRIPT = read_asset("bridge.js")
_ICON_PATH = str(ASSET_DIRECTORY / "icon.svg")


@dataclass(frozen=True)
class Banner:
    """A warning at the bottom of every page that its content may be incomplete or out of date."""

    level: str  # "warning" or "error"
    headline: str
    detail: str
    link: tuple[str, str]  # (URL, link text)


def run_dashboard(pages_by_section: Mapping[str, Sequence[st.Page]]) -> None:
    """Draw the layout, store the site snapshot in the session, and run the page that the URL selects."""
    page = st.navigation(pages_by_section, position="top")
    st.set_page_config(f"{page.title} · Plant monitor", _ICON_PATH, layout="wide")
    st.logo(_ICON_PATH)
    st.html(_STYLE_ELEMENT)
    # page.css gives these containers a fixed position, so that the page's content does not shift when they change.
    user_container, banner_container, message_container = (
        st.container(key=key) for key in ("user", "banners", "message")
    )
    with user_container:
        _handle_browser_events(list(chain.from_iterable(pages_by_section.values())))
        _render_user_menu()
        render_macro("layout", "help_link")
    with get_database().read() as connection:
        st.session_state["site"] = read_site_snapshot(connection)
    st.session_state["is_first_page_run"] = st.session_state.get("page") != page.url_path
    st.session_state["page"] = page.url_path
    if st.session_state["is_first_page_run"]:
        st.session_state["form_baselines"] = {}
    with banner_container:
        _render_banners()
    with message_container:
        text, level = pop_flash_message()
        render_macro("layout", "flash_message", text=text, level=level, nonce=time.monotonic())
    with st.container(key=f"page-{page.url_path}"):
        page.run()


def render_script_error(error: Exception) -> bool:
    """Show a notice for an uncaught error. Returning True hides Streamlit's traceback, which is still logged."""
    if isinstance(error, Refusal):
        render_notice(format_refusal(error), "error")
    else:
        render_notice("This page could not be drawn. Reload it; the server's log has the details.", "error")
    return True


def list_banners(connection: Connection, site: SiteSnapshot) -> list[Banner]:
    banners = []
    if not list_running_workers(connection):
        detail = "New data is not being checked."
        banners.append(Banner("error", "The worker is not running.", detail, ("jobs", "How to start it")))
    if is_site_paused(connection):
        banners.append(Banner("error", PAUSE_HEADLINE, PAUSE_ADVICE, ("data?tab=Sources", "See the sources")))
    if stale_devices := list_stale_devices(connection, site):
        subject = stale_devices[0].title if len(stale_devices) == 1 else format_count(len(stale_devices), "device")
        last_reading = max(device.last_reading for device in stale_devices)
        detail = f"Nothing from {subject} since {site.time_formatter.format_time(last_reading)}."
        banners.append(Banner("error", "Data is stale.", detail, ("./", "See the fleet")))
    elif site.devices and not site.is_live and get_current_time() - site.latest_reading_at > DAY:
        detail = f"The newest reading is from {site.time_formatter.format_day(site.latest_reading_at)}."
        banners.append(Banner("warning", "No live data.", detail, ("data?tab=Sources", "Add a source")))
    if failures := list_failures(connection):
        headline = f"{format_count(len(failures), 'failure')} in the job."
        banners.append(Banner("error", headline, "Some data is not being checked.", ("jobs", "See why")))
    if targets := [state for state in get_target_states(connection).values() if state.error]:
        subject = f"the recipient {targets[0].name}" if len(targets) == 1 else format_count(len(targets), "recipient")
        detail = "People may not hear of new events."
        banners.append(Banner("error", f"Alerts do not reach {subject}.", detail, ("alerts", "See why")))
    return banners


@st.fragment(run_every=10)
def _render_banners() -> None:
    with get_database().read() as connection:
        render_macro("layout", "banner_bar", banners=list_banners(connection, get_refreshed_site(connection)))


def _handle_browser_events(pages: Sequence[st.Page]) -> None:
    """Mount bridge.js, and handle what it reports: the queue's checked events, and clicks on links.

    If the browser followed a link itself, it would reload the app and start a new session.
    """
    bridge = st.components.v2.component("bridge", js=_BRIDGE_SCRIPT)
    result = bridge(
        key="bridge",
        data={"nameCookie": NAME_COOKIE, "userName": st.session_state.get("name"), "plotlyPath": PLOTLY_PATH},
        on_href_change=lambda: None,
        on_checked_change=lambda: None,
    )
    st.session_state["checked_event_ids"] = [int(event_id) for event_id in result.checked or ()]
    if result.href:
        url = urlsplit(result.href)
        target_page = next((page for page in pages if page.url_path == url.path.strip("./")), pages[0])
        st.switch_page(target_page, query_params=parse_qs(url.query))


def _render_user_menu() -> None:
    """Show the signed-in user's menu or, on a site without accounts, a field for the user's name."""

    def store_name() -> None:
        st.session_state["name"] = st.session_state["name_field"]

    principal = get_principal()
    if principal.is_authenticated:
        render_macro("layout", "user_menu", actor=principal.actor)
        return
    st.text_input(
        "Your name",
        get_entered_name(),
        MAX_NAME_LENGTH,
        key="name_field",
        placeholder="Type your name",
        icon=":material/person:",
        label_visibility="collapsed",
        on_change=store_name,
    )
