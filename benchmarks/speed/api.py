"""Times one page of each of the API's lists."""

import time
from collections.abc import Iterator
from urllib.request import ProxyHandler, Request, build_opener

import sqlalchemy as sa

from monitor.core.time import DAY, get_current_time
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.devices import list_devices


def build_request_paths(database: Database) -> dict[str, str]:
    """Return paths by title. No `limit` exceeds the demo's row count, so both sites return equally many rows."""
    with database.read() as connection:
        device_name = list_devices(connection)[0].name
        late_cursor = connection.scalar(sa.select(sa.func.max(schema.events.c.id))) - 30
    return {
        "/api/devices": "/api/devices?limit=10",
        "/api/events": "/api/events?limit=20",
        "/api/events near the end": f"/api/events?limit=20&cursor={late_cursor}",
        "/api/events of a device": f"/api/events?limit=3&device={device_name}",
        "/api/events that are candidates": "/api/events?limit=20&status=candidate",
        "/api/events of two weeks": f"/api/events?limit=5&start={get_current_time() - 14 * DAY:%Y-%m-%dT%H:%MZ}",
        "/api/events that match nothing": "/api/events?kind=data&severity=high&status=set_aside",
        "/api/labels": "/api/labels?limit=20&newest_first=true",
        "/api/readings": f"/api/readings?device={device_name}",
    }


def time_requests(url: str, token: str, paths: dict[str, str]) -> Iterator[tuple[str, float]]:
    """Request each of `paths` once, and yield its title and seconds."""
    opener = build_opener(ProxyHandler({}))
    for title, path in paths.items():
        start = time.perf_counter()
        with opener.open(Request(url + path, headers={"Authorization": f"Bearer {token}"}), timeout=60) as response:
            response.read()
        yield title, time.perf_counter() - start
