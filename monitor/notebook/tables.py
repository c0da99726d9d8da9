"""`read_table`, which returns a table of `monitor export` as one DataFrame."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import pandas as pd

from monitor.core.formatting import suggest_name
from monitor.errors import Refusal
from monitor.storage.database import Database
from monitor.storage.devices import get_device_by_name, list_devices
from monitor.transfer.exports import EXPORTS, export_table


def read_table(table: str, db: str | Path | None = None, device: str | Iterable[str] | None = None) -> pd.DataFrame:
    """Return the rows of one or several devices, or of all if `device` is None. Times are UTC.

    `db` is a SQLAlchemy URL or the path of a SQLite file, with the same default as the commands' `--db`.
    """
    if table not in EXPORTS:
        hint = suggest_name(table, list(EXPORTS))
        raise Refusal(f"There is no table {table!r}.{hint} The tables are: {', '.join(EXPORTS)}.")
    if db and "://" not in str(db) and not Path(db).expanduser().is_file():  # `Database` would create it
        raise Refusal(f"There is no database file {Path(db).absolute()}.")
    with closing(Database(db)) as database, database.read() as connection:
        if device is None:
            devices = list_devices(connection)
        else:
            device_names = dict.fromkeys([device] if isinstance(device, str) else device)
            devices = [get_device_by_name(connection, name) for name in device_names]
        return pd.concat(export_table(connection, table, devices), ignore_index=True)
