import pytest
from sqlalchemy import event
from streamlit.testing.v1 import AppTest

from monitor.errors import DatabaseUnavailableError
from monitor.web import session
from monitor.web.views import accounts
from tests.support.pumps import on_sqlite


def render_token_form():
    from monitor.web.views.accounts import _render_token_form

    _render_token_form()


def fail_commit(connection):
    raise DatabaseUnavailableError("The disk is full.")


@on_sqlite
@pytest.mark.parametrize("is_committed", [True, False])
def test_token_secret_is_shown_only_after_commit(database, monkeypatch, is_committed):
    monkeypatch.setattr(session, "get_database", lambda: database)
    monkeypatch.setattr(accounts, "get_author", lambda: "ann")
    if not is_committed:
        event.listen(database._write_engine, "commit", fail_commit)
    page = AppTest.from_function(render_token_form, default_timeout=60).run()
    page.text_input[0].input("mes")
    page.button[0].click().run()
    assert not page.exception
    assert ("new_token_secret" in page.session_state) == is_committed
