import pytest

from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import ForbiddenError
from monitor.storage import runs
from monitor.storage.database import Actor
from monitor.storage.runs import find_last_started_run, is_run_requested, request_run, start_run, update_run
from tests.support.pumps import read_rows, run_query, run_statement


def test_requests_are_deduplicated_and_claimed_only_with_claim_request(database):
    for author in ("first", "second"):
        run_statement(database, request_run, author)
    run_statement(database, start_run, "worker", "command", claim_request=False)
    assert run_query(database, is_run_requested)
    run_id = run_statement(database, start_run, "worker", "schedule", claim_request=True)
    assert not run_query(database, is_run_requested)
    assert [run.trigger for run in read_rows(database, "runs")] == ["asked by first", "command"]
    assert run_query(database, find_last_started_run).id == run_id


def test_requesting_a_run_requires_a_reviewer(database):
    with pytest.raises(ForbiddenError):
        run_statement(database.with_actor(Actor("vi", Role.VIEWER)), request_run, "vi")
    run_statement(database.with_actor(Actor("re", Role.REVIEWER)), request_run, "re")
    assert run_query(database, is_run_requested)


def test_old_runs_are_deleted_unless_unfinished(database, monkeypatch):
    monkeypatch.setattr(runs, "MAX_STORED_RUNS", 3)
    unfinished_id = run_statement(database, start_run, "other", "command", False)
    for _ in range(8):
        last_id = run_statement(database, start_run, "worker", "schedule", True)
        run_statement(database, update_run, last_id, finished_at=get_current_time())
    assert [run.id for run in read_rows(database, "runs")] == [unfinished_id, last_id - 2, last_id - 1, last_id]
