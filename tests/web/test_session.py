import pytest
from streamlit.testing.v1 import AppTest

from monitor.web import session
from tests.support.pumps import on_sqlite


def run_saving_page(has_form, is_refused):
    """A page script. AppTest runs its source on its own, so it needs its own imports."""
    import streamlit as st

    from monitor.errors import Refusal
    from monitor.web.forms import Form
    from monitor.web.session import flash_message, write_transaction

    def count_commit():
        st.session_state["commit_count"] += 1

    st.session_state["run_count"] = st.session_state.get("run_count", 0) + 1
    if st.session_state["run_count"] == 1:
        st.session_state["commit_count"] = 0
        with write_transaction("Saved", form=Form(outcome="Not saved.") if has_form else None, on_commit=count_commit):
            if is_refused:
                flash_message("Discarded")
                raise Refusal("No name.")


@pytest.fixture
def run_page(database, monkeypatch):
    monkeypatch.setattr(session, "get_database", lambda: database)
    return lambda **arguments: AppTest.from_function(run_saving_page, kwargs=arguments, default_timeout=60).run()


@on_sqlite
@pytest.mark.parametrize(("has_form", "expected_run_count"), [(False, 1), (True, 2)])
def test_commit_flashes_message_and_reruns_only_in_a_form(database, run_page, has_form, expected_run_count):
    state = run_page(has_form=has_form, is_refused=False).session_state
    assert (state["message"], state["commit_count"]) == (("Saved", "success"), 1)
    assert state["run_count"] == expected_run_count


@on_sqlite
def test_refusal_in_callback_is_flashed(database, run_page):
    state = run_page(has_form=False, is_refused=True).session_state
    assert (state["message"], state["commit_count"]) == (("No name.", "error"), 0)


@on_sqlite
def test_refusal_in_form_is_shown_without_rerun(database, run_page):
    page = run_page(has_form=True, is_refused=True)
    assert "Not saved. No name." in page.get("html")[0].proto.body
    assert "message" not in page.session_state
    assert (page.session_state["commit_count"], page.session_state["run_count"]) == (0, 1)
