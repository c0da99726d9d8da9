"""Lists the trends that Fleet would have shown in each week of a site's history, to compare with its known faults.

Load a plant set with `monitor ingest` and analyse it with `monitor run` first. The database is not changed.
"""

import argparse
from contextlib import closing
from dataclasses import replace

import pandas as pd

from monitor.core.time import DAY
from monitor.pipeline.plan import MIN_HISTORY
from monitor.pipeline.trend import MIN_BASELINE, TREND_WINDOWS
from monitor.reports.trends import compute_device_trend
from monitor.storage.database import Database
from monitor.storage.devices import list_devices


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("database", help="an analysed site: a SQLite file or a URL")
    parser.add_argument("--days", type=int, default=7, help="between two checks of a device (default: 7)")
    arguments = parser.parse_args(argv)
    check_count = trend_count = 0
    with closing(Database(arguments.database)) as database, database.read() as connection:
        for device in list_devices(connection):
            if not (device.first_hour and device.latest_hour):
                continue
            first_check = device.first_hour + MIN_HISTORY + MIN_BASELINE + min(TREND_WINDOWS)
            for time in pd.date_range(device.latest_hour, first_check, freq=-arguments.days * DAY)[::-1]:
                check_count += 1
                if trend := compute_device_trend(connection, replace(device, latest_hour=time.to_pydatetime())):
                    trend_count += 1
                    rate = f"{trend.daily_slope:+.2g} a day over {trend.window_days} days"
                    print(f"{device.name} {time:%F} {trend.signal}: {trend.offset:+.2g}, {rate}")
    print(f"{trend_count} of {check_count} checks show a trend.")
