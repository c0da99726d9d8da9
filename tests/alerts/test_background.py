import threading

from monitor.alerts import service
from monitor.alerts.background import send_alerts_in_background
from monitor.errors import DatabaseUnavailableError
from monitor.web import server
from tests.support.commands import get_cli_output, wait_until
from tests.support.postgres import find_free_port


def test_thread_starts_only_when_server_is_ready(monkeypatch):
    def is_thread_running():
        return any(thread.name == "alerts" for thread in threading.enumerate())

    def serve_dashboard(database, policy, port, on_ready):
        observed.append(is_thread_running())
        on_ready("here")
        observed.append(is_thread_running())

    observed = []
    monkeypatch.setattr(server, "serve_dashboard", serve_dashboard)
    get_cli_output("serve", "--no-worker", "--port", find_free_port())
    assert [*observed, is_thread_running()] == [False, True, False]


def test_thread_survives_errors_and_logs_repeats_once(monkeypatch, caplog):
    errors = [
        DatabaseUnavailableError("away"),
        DatabaseUnavailableError("away"),
        KeyError("fault"),
        KeyError("fault"),
    ]

    def raise_next_error(database):
        if errors:
            raise errors.pop(0)

    monkeypatch.setattr(service, "send_due_alerts", raise_next_error)
    with send_alerts_in_background(None, interval_seconds=0.001):
        wait_until(lambda: not errors)
    assert [bool(record.exc_info) for record in caplog.records] == [False, True]
