"""The Review page under Streamlit's AppTest, for states that are hard to set up in a browser."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from streamlit.testing.v1 import AppTest

from monitor.core.enums import Role
from monitor.core.paths import PROJECT_ROOT
from monitor.core.time import DAY, get_current_time
from monitor.errors import DatabaseUnavailableError
from monitor.storage.database import Actor, Database
from monitor.storage.event_queries import find_event
from monitor.web import session, site
from monitor.web.auth.principal import Principal
from monitor.web.session import get_draft
from monitor.web.site import read_site_snapshot
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import on_sqlite, run_query


@pytest.fixture
def create_review_page(database, monkeypatch):
    for module in (session, site):
        monkeypatch.setattr(module, "get_principal", lambda: Principal(Actor("day", Role.REVIEWER), True))
    monkeypatch.setattr(site, "_get_actor_database", database.with_actor)
    monkeypatch.setattr(session, "_drafts", {})

    def create_page(**state):
        page = AppTest.from_file(str(PROJECT_ROOT / "pages" / "review.py"), default_timeout=60)
        for key, value in {
            "site": run_query(database, read_site_snapshot),
            "is_first_page_run": False,
            "checked_event_ids": [],
            **state,
        }.items():
            page.session_state[key] = value
        return page

    return create_page


@on_sqlite
def test_failed_commit_shows_error_and_keeps_draft(database, create_review_page, monkeypatch):
    with database.write() as connection:
        pump_id = add_device(connection)
        event_id = add_event(connection, pump_id, at_hour(700), 1, priority=9)
        add_event(connection, pump_id, at_hour(690), 1)
    page, write = create_review_page().run(), Database.write

    @contextmanager
    def write_then_fail(self):
        with write(self) as connection:
            yield connection
            raise DatabaseUnavailableError("The disk is full.")

    monkeypatch.setattr(Database, "write", write_then_fail)
    page.text_input(f"details-{event_id}-note").set_value("Seal leaking")
    page.button(f"verdict-{event_id}-fault").click().run()
    assert page.session_state["message"] == ("The disk is full.", "error")
    assert page.text_input(f"details-{event_id}-note").value == get_draft("day", event_id)["note"] == "Seal leaking"


@on_sqlite
def test_device_link_shows_old_events_of_a_shelved_device(database, create_review_page):
    with database.write() as connection:
        pump_id = add_device(connection, shelved_until=get_current_time() + DAY)
        event_id = add_event(connection, pump_id, at_hour(7), 1)
    page = create_review_page()
    page.query_params["device"] = str(pump_id)
    assert not page.run().exception
    assert page.session_state["queue_snapshot"].ids == [event_id]


@on_sqlite
def test_failed_undo_can_be_repeated(database, create_review_page, monkeypatch):
    with database.write() as connection:
        event_id = add_event(connection, add_device(connection), at_hour(700), 1)
    page = create_review_page().run()
    page.button(f"verdict-{event_id}-fault").click().run()
    with monkeypatch.context() as patch:
        patch.setattr(
            "monitor.web.views.review.actions.undo_verdicts", Mock(side_effect=DatabaseUnavailableError("Busy."))
        )
        page.button("undo").click().run()
    assert run_query(database, find_event, event_id).verdict == "fault"
    page.button("undo").click().run()
    assert run_query(database, find_event, event_id).verdict is None
