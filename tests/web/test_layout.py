from monitor.core.identity import get_worker_name
from monitor.core.models import Checkpoint
from monitor.core.time import HOUR, get_current_time
from monitor.storage.checkpoints import save_checkpoints
from monitor.storage.devices import update_device
from monitor.storage.runs import record_heartbeat, start_run, update_run
from monitor.web.layout import list_banners
from monitor.web.site import read_site_snapshot
from monitor.web.views.fleet.rows import list_fleet_rows
from monitor.web.widgets.progress import get_job_progress
from tests.support.events import add_device


def list_headlines(connection):
    return [banner.headline for banner in list_banners(connection, read_site_snapshot(connection))]


def test_banners_report_missing_worker_old_data_stale_data_and_failures(database):
    with database.write() as connection:
        pump_id = add_device(connection, state="scored")
        assert list_headlines(connection) == ["The worker is not running.", "No live data."]
        assert list_fleet_rows(connection, read_site_snapshot(connection))[0].state == "history only"
        record_heartbeat(connection, "elsewhere:1:1", "CPU")
        update_device(connection, pump_id, delivered_at=get_current_time() - HOUR, delivery_seconds=600)
        assert list_headlines(connection) == []
        update_device(connection, pump_id, delivered_at=get_current_time() - 4 * HOUR)
        assert list_fleet_rows(connection, read_site_snapshot(connection))[0].state == "stale"
        save_checkpoints(connection, pump_id, {"analysis": Checkpoint(error="It broke")})
        assert list_headlines(connection) == ["Data is stale.", "1 failure in the job."]


def test_killed_worker_is_neither_running_nor_making_progress(database):
    killed_worker = f"{get_worker_name().rpartition(':')[0]}:-10"  # an earlier process with the same pid
    with database.write() as connection:
        record_heartbeat(connection, killed_worker, "CPU")
        _, silent_run, live_run = (
            start_run(connection, name, "schedule", False) for name in (killed_worker, "a:1:1", "b:1:1")
        )
        update_run(connection, silent_run, seen_at=get_current_time() - HOUR)
        assert list_headlines(connection) == ["The worker is not running."]
        progress = get_job_progress(connection)
    assert ([run.id for run in progress["running"]], progress["has_worker"]) == ([live_run], False)
