"""The pause of a restored database. A copy would take the messages of a running original, and repeat its alerts."""

from sqlalchemy import Connection, select

from monitor.core.time import get_current_time
from monitor.storage import schema

PAUSE_HEADLINE = "Sources and alerts are paused after a restore."
PAUSE_ADVICE = "Once the original site has stopped, run `monitor resume`."


def is_site_paused(connection: Connection) -> bool:
    return connection.scalar(select(schema.pauses.c.paused_at).limit(1)) is not None


def set_site_paused(connection: Connection, is_paused: bool) -> None:
    connection.execute(schema.pauses.delete())
    if is_paused:
        connection.execute(schema.pauses.insert().values(paused_at=get_current_time()))
