"""The web server's alert thread. Workers send alerts too, but a dead worker cannot report itself."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.errors import DatabaseUnavailableError
from monitor.storage.database import Database

_JOIN_TIMEOUT_SECONDS = 5
_log = logging.getLogger(__name__)


@contextmanager
def send_alerts_in_background(database: Database, interval_seconds: float = 10) -> Iterator[None]:
    """Call `send_due_alerts` every `interval_seconds` until the block ends.

    It uses a daemon thread, because a scheduler's thread pool would delay the exit until a hanging send times out.
    """
    stop_requested = threading.Event()

    def send_periodically() -> None:
        last_error = ""
        while not stop_requested.wait(interval_seconds):
            try:
                from monitor.alerts.service import send_due_alerts  # loads NumPy, so not at the server's start

                send_due_alerts(database)
                last_error = ""
            except Exception as error:
                if repr(error) != last_error:
                    with_traceback = not isinstance(error, DatabaseUnavailableError)
                    _log.warning("Alerts cannot be sent: %s", error, exc_info=with_traceback)
                last_error = repr(error)

    thread = threading.Thread(target=send_periodically, name="alerts", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_requested.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)  # an interrupted message stays in the outbox
