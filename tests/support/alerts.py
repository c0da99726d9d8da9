"""A site for the tests of alerts, whose events are inserted directly instead of being detected."""

from monitor.alerts.service import enqueue_event_alerts, send_due_alerts
from monitor.alerts.targets import add_alert_target, list_target_statuses
from monitor.core import names
from monitor.core.identity import get_worker_name
from monitor.core.models import Checkpoint
from monitor.core.time import HOUR, floor_time, get_current_time
from monitor.storage import schema
from monitor.storage.checkpoints import save_checkpoints
from monitor.storage.devices import update_device
from monitor.storage.runs import record_heartbeat
from tests.support.events import add_device, add_event
from tests.support.pumps import run_query, run_statement


def hours_ago(hours):
    return floor_time(get_current_time(), HOUR) - hours * HOUR


class AlertSite:
    def __init__(self, database):
        self.database = database
        self._device_ids = {}

    def add_target(self, name, url, **values):
        run_statement(self.database, add_alert_target, name, {"url": url} | values, "test")

    def get_status(self, target_name):
        return next(status for status in run_query(self.database, list_target_statuses) if status.name == target_name)

    def save_device(self, name, **values):
        """Create or update the device, mark it as analysed up to the current hour, and return its id."""
        with self.database.write() as connection:
            if name not in self._device_ids:
                self._device_ids[name] = add_device(connection, name)
            device_id = self._device_ids[name]
            defaults = {"last_run": get_current_time(), "latest_hour": hours_ago(0)}
            update_device(connection, device_id, **defaults | values)
            save_checkpoints(connection, device_id, {names.EVENTS: Checkpoint(hours_ago(0))})
        return device_id

    def add_event(self, device="pump", age_hours=2, hours=2, area="", **values):
        """Add an event that began `age_hours` ago and lasts `hours`, and return its id."""
        device_id = self.save_device(device, area=area)
        return run_statement(self.database, add_event, device_id, hours_ago(age_hours), hours, **values)

    def add_silence(self, device, **values):
        """Add an ongoing silence of three hours, which has just been raised."""
        defaults = {"kind": "data", "silence": True, "ongoing": True, "severity": "low", "raised_at": hours_ago(0)}
        return self.add_event(device, 3, 3, sentence="No data from the device", **defaults | values)

    def update_events(self, *event_ids, **values):
        with self.database.write() as connection:
            connection.execute(schema.events.update().where(schema.events.c.id.in_(event_ids)), values)

    def delete_event(self, event_id):
        with self.database.write() as connection:
            connection.execute(schema.events.delete().where(schema.events.c.id == event_id))

    def record_heartbeat(self):
        run_statement(self.database, record_heartbeat, get_worker_name(), "CPU")

    def enqueue_alerts(self):
        enqueue_event_alerts(self.database)

    def send_alerts(self):
        send_due_alerts(self.database)

    def enqueue_and_send(self):
        self.enqueue_alerts()
        self.send_alerts()
