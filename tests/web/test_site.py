from monitor.storage.device_registration import register_readings
from monitor.storage.devices import update_device
from monitor.web.site import read_site_snapshot
from tests.support.events import at_hour


def test_unique_title_adds_device_name_unless_redundant(database):
    labels = {"p-1": "P 1", "p-2": "Feed", "p_3": "P 3", "p.3": "P 3", "p-4": ""}
    with database.write() as connection:
        ids = [register_readings(connection, name, {}, at_hour(0), at_hour(1), live=False) for name in labels]
        for device_id, label in zip(ids, labels.values(), strict=True):
            update_device(connection, device_id, label=label)
        site = read_site_snapshot(connection)
    assert list(map(site.get_unique_title, ids)) == ["P 1", "Feed (p-2)", "P 3 (p_3)", "P 3 (p.3)", "p-4"]
