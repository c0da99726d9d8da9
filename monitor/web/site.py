"""The site as every page reads it: the user's database handle, a snapshot of the devices, periods and signal names."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, lru_cache

from monitor.core.local_time import TimeFormatter
from monitor.core.time import DAY, HOUR, Span, floor_time, get_current_time
from monitor.pipeline.events.descriptions import SignalName, get_signal_names
from monitor.reports.months import get_history_end
from monitor.settings.models import DeviceSettings
from monitor.storage.database import Actor, Connection, Database
from monitor.storage.devices import Device, get_signal_units, list_devices
from monitor.storage.settings import get_all_device_settings, get_device_settings, get_site_settings
from monitor.web.auth.principal import get_principal, get_unrestricted_database

PERIOD_PRESET_DAYS = {"7 days": 7, "30 days": 30, "90 days": 90, "Year": 365}


def get_database() -> Database:
    """Return the database, restricted to the current user's role. Raises a `Refusal` if nobody is signed in."""
    return _get_actor_database(get_principal().actor)


@lru_cache
def _get_actor_database(actor: Actor) -> Database:
    return get_unrestricted_database().with_actor(actor)


@dataclass(frozen=True)
class SiteSnapshot:
    """The site's time zone and devices, read once for each run of a page."""

    time_formatter: TimeFormatter
    devices: dict[int, Device]  # by id, sorted by title
    read_at: float = field(default_factory=time.monotonic)

    @cached_property
    def areas(self) -> list[str]:
        return sorted({device.area for device in self.devices.values()} - {""})

    @property
    def is_live(self) -> bool:
        """Whether a live source has delivered readings for any device."""
        return any(device.delivered_at for device in self.devices.values())

    @cached_property
    def latest_reading_at(self) -> datetime:
        """Capped at the current time, so that a reading dated in the future cannot make all events count as old."""
        now = get_current_time()
        return min(max((device.last_reading for device in self.devices.values()), default=now), now)

    @cached_property
    def history_end(self) -> datetime:
        """The end of the preset periods."""
        return get_history_end(list(self.devices.values()))

    def get_unique_title(self, device_id: int) -> str:
        """Return the device's title for a select box, followed by its name where that adds information."""
        device = self.devices[device_id]
        return _format_device_option(device.title, device.name, is_duplicate=self._title_counts[device.title] > 1)

    @cached_property
    def _title_counts(self) -> Counter[str]:
        return Counter(device.title for device in self.devices.values())


@lru_cache(8192)
def _format_device_option(title: str, name: str, is_duplicate: bool) -> str:
    is_name_redundant = _normalize_name(title) == _normalize_name(name) and not is_duplicate
    return title if is_name_redundant or title == name else f"{title} ({name})"


def _normalize_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def read_site_snapshot(connection: Connection) -> SiteSnapshot:
    devices = sorted(list_devices(connection), key=lambda device: device.title.casefold())
    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    return SiteSnapshot(time_formatter, {device.id: device for device in devices})


def is_device_shelved(device: Device) -> bool:
    return device.shelved_until is not None and device.shelved_until > get_current_time()


def list_stale_devices(connection: Connection, site: SiteSnapshot) -> list[Device]:
    """Return the devices whose next live delivery is overdue by more than their `silence_hours`."""
    now = get_current_time()
    late_devices = [device for device in site.devices.values() if device.due_at and device.due_at < now]
    settings_by_id = get_all_device_settings(connection) if late_devices else {}
    return [device for device in late_devices if device.is_overdue(settings_by_id[device.id].silence_hours * HOUR)]


def get_recent_span(site: SiteSnapshot, days: int) -> Span:
    """Return the last `days` local days up to `site.history_end`. The incomplete last day counts as one."""
    last_day = site.time_formatter.get_last_day((site.history_end - DAY, site.history_end))
    return site.time_formatter.get_midnight(last_day - (days - 1) * DAY), site.history_end


def span_to_dates(site: SiteSnapshot, span: Span) -> tuple[date, date]:
    """Return the first and the last local date of `span`, both inclusive."""
    return site.time_formatter.to_local(span[0]).date(), site.time_formatter.get_last_day(span)


def dates_to_span(site: SiteSnapshot, dates: Sequence[date]) -> Span:
    """Return the span from `dates[0]` through `dates[-1]`, without future hours, which would count as missing data."""
    start, end = site.time_formatter.get_day_span(dates[0], dates[-1])
    return start, max(min(end, floor_time(get_current_time(), HOUR)), start + HOUR)


def get_signal_display_names(connection: Connection, device_id: int) -> dict[str, SignalName]:
    """Return the label and unit of each of the device's signals."""
    return get_signal_names(get_device_settings(connection, device_id), get_signal_units(connection, device_id))


def get_signal_title(settings: DeviceSettings, signal: str) -> str:
    return settings.get_signal(signal).label or signal


def list_signal_titles(signals: Sequence[str], device_id: int) -> list[str]:
    """Return the titles of `signals`. It opens a connection itself, because templates call it as a filter."""
    with get_database().read() as connection:
        settings = get_device_settings(connection, device_id)
    return [get_signal_title(settings, signal) for signal in signals]


def select_default_signals(settings: DeviceSettings, signals: Iterable[str], limit: int) -> list[str]:
    """Return up to `limit` signals to chart: main signals first, then secondary ones, and no ignored ones."""
    used_signals = (signal for signal in signals if settings.get_signal(signal).kind != "ignored")
    return sorted(used_signals, key=lambda signal: not settings.get_signal(signal).main)[:limit]
