"""The command `report`."""

from datetime import datetime
from pathlib import Path

import click

from monitor.cli.common import database_option, open_database
from monitor.errors import Refusal


@click.command()
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="Default: the last complete month.")
@click.option("--device", "device_names", metavar="NAME", multiple=True, help="Only this device.")
@click.option("--area", "areas", metavar="NAME", multiple=True, help="Only this area.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .html or .xlsx file.")
@database_option
def report(month: datetime | None, device_names: tuple[str, ...], areas: tuple[str, ...], out: Path) -> None:
    """Write a month's report: faults, downtime, availability and cases, beside the month before."""
    from monitor.core.local_time import TimeFormatter
    from monitor.reports.months import list_report_months, select_default_month
    from monitor.reports.period import build_period_report
    from monitor.storage.devices import get_device_by_name, list_devices
    from monitor.storage.settings import get_site_settings
    from monitor.transfer.formats import open_replacement_file
    from monitor.transfer.period_report import build_report_workbook, render_period_report

    if out.suffix.lower() not in (".html", ".xlsx"):
        raise Refusal(f"Cannot determine the format of {out.name}. End the name in .html or .xlsx.")
    with open_database().read() as connection:
        time_formatter, devices = TimeFormatter(get_site_settings(connection).timezone), list_devices(connection)
        device_ids = [get_device_by_name(connection, name).id for name in device_names]
        if unknown_areas := set(areas) - {device.area for device in devices}:
            raise Refusal(f"No device is in the area {min(unknown_areas)!r}.")
        if not (months := list_report_months(devices, time_formatter)):
            raise Refusal("There are no readings to report on. Load some with `monitor ingest`.")
        name = f"{month:%Y-%m}" if month else select_default_month(months, time_formatter)
        if name not in months:
            raise Refusal(f"There are no data for {name}. The data run from {min(months)} to {max(months)}.")
        period_report = build_period_report(connection, months[name], areas, device_ids)
        if out.suffix.lower() == ".xlsx":
            content = build_report_workbook(connection, period_report, time_formatter)
        else:
            content = render_period_report(connection, period_report, time_formatter).encode()
    with open_replacement_file(out) as output:
        output.write(content)


COMMANDS = (report,)
