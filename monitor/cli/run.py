"""The commands `run`, `worker` and `status`."""

import json
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    open_database,
    print_message,
    print_pause_notice,
    print_table,
    show_progress,
)
from monitor.core.process import suspend_garbage_collection
from monitor.errors import Refusal
from monitor.worker.task import DEFAULT_TIME_LIMIT, SLOW_TIME_LIMIT_FACTOR

if TYPE_CHECKING:
    from monitor.status import SiteStatus
    from monitor.worker.executors.base import Executor

_SHUTDOWN_TIMEOUT_SECONDS = 8


def _add_executor_options(command: Callable[..., None]) -> Callable[..., None]:
    processes_option = click.option(
        "--processes",
        envvar="MONITOR_PROCESSES",
        show_envvar=True,
        type=click.IntRange(0),
        metavar="N",
        help=(
            "How many processes analyse devices. Default: one for each core, as far as each has 1 GB of memory. "
            "0: none, and no time limit."
        ),
    )
    dask_option = click.option(
        "--dask",
        envvar="MONITOR_DASK",
        show_envvar=True,
        metavar="ADDRESS",
        help="Analyse on the Dask cluster with this scheduler instead.",
    )
    time_limit_option = click.option(
        "--time-limit",
        envvar="MONITOR_TIME_LIMIT",
        show_envvar=True,
        type=click.IntRange(1),
        metavar="SECONDS",
        help=(
            f"For one fit of a detector; a slow one gets {SLOW_TIME_LIMIT_FACTOR} times as long. "
            f"Default: {DEFAULT_TIME_LIMIT}."
        ),
    )
    return processes_option(dask_option(time_limit_option(command)))


def _open_executor(processes: int | None, dask: str | None, time_limit: int | None) -> Executor:
    from monitor.worker.executors.factory import create_executor

    executor = create_executor(processes, dask, time_limit or DEFAULT_TIME_LIMIT)
    click.get_current_context().call_on_close(executor.close)
    return executor


@click.command()
@click.option("--device", "device_names", metavar="NAME", multiple=True, help="Only this device.")
@click.option(
    "--detector", "detector_override", metavar="NAME", multiple=True, help="Make the events from this detector alone."
)
@click.option("--retry", is_flag=True, help="Try the detectors that hung or crashed now, without their wait.")
@_add_executor_options
@database_option
def run(
    device_names: tuple[str, ...], detector_override: tuple[str, ...], retry: bool, **executor_options: Any
) -> None:
    """Run the job once, to the end: pull, resample, score, merge."""
    with suspend_garbage_collection():
        executor = _open_executor(**executor_options)
        executor.warm_up()
        from monitor.alerts.service import send_due_alerts
        from monitor.core.formatting import format_count
        from monitor.status import RETIRED_STATE, get_site_status, list_failure_messages
        from monitor.storage.runs import expire_timeout_backoffs
        from monitor.worker.run import run_job
        from monitor.worker.steps import SEND_ALERTS_STEP, run_step

    database = open_database()
    print_pause_notice(database)
    if retry:
        with database.write() as connection:
            expire_timeout_backoffs(connection)
    with show_progress() as report_progress:
        run_job(database, device_names, detector_override, report_progress, executor=executor)
    run_step(database, SEND_ALERTS_STEP, send_due_alerts)
    with database.read() as connection:
        failures = list_failure_messages(connection, device_names)
        all_devices = get_site_status(connection).devices
    devices = [device for device in all_devices if not device_names or device.name in device_names]
    if devices:
        event_count = format_count(sum(device.candidates for device in devices), "event")
        device_count = sum(device.state != RETIRED_STATE for device in devices)
        click.echo(f"{format_count(device_count, 'device')} analysed; {event_count} to review.")
    else:
        print_message("There are no readings yet. Load some with `monitor ingest`.")
    if learning_names := [device.name for device in devices if device.state == "learning"]:
        print_message(f"Still learning, which takes two to three weeks of data: {', '.join(learning_names)}.")
    if failures:
        raise Refusal("\n".join(["Part of the run failed; the rest is stored.", *failures]))


@click.command()
@click.option("--parent", hidden=True, help="Stop when the process of this name has gone.")
@click.option("--feed-demo", is_flag=True, hidden=True)
@_add_executor_options
@database_option
def worker(parent: str | None, feed_demo: bool, **executor_options: Any) -> None:
    """Run the scheduled job until stopped."""
    from monitor.core.identity import is_dead_local_process
    from monitor.ingest.demo import feed_demo_plant
    from monitor.worker.scheduler import ScheduledWorker

    database = open_database()
    print_pause_notice(database)
    stop_requested = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_requested.set())
    if parent is None:
        print_message(f"Working on {database}. Stop with Ctrl+C.")
    feeds = [partial(feed_demo_plant, database)] if feed_demo else []
    # A source or a step that hangs must not block the shutdown. A forced exit loses no committed work.
    forced_exit_timer = threading.Timer(_SHUTDOWN_TIMEOUT_SECONDS, os._exit, [1])
    forced_exit_timer.daemon = True
    scheduled_worker = ScheduledWorker(database, _open_executor(**executor_options), feeds)

    def should_stop() -> bool:
        if scheduled_worker.is_stuck:
            print_message(
                "The run has made no progress for half an hour. Stopping, so that a new worker can take over."
            )
            stop_requested.set()
        is_stopping = stop_requested.is_set() or (parent is not None and is_dead_local_process(parent))
        if is_stopping:
            forced_exit_timer.start()
        return is_stopping

    scheduled_worker.run_until(should_stop)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="For scripts.")
@database_option
def status(as_json: bool) -> None:
    """Show each device's state and last data, the last run, and failures."""
    with suspend_garbage_collection():
        from monitor.status import get_site_status

    database = open_database()
    print_pause_notice(database)
    with database.read() as connection:
        site = get_site_status(connection)
    if as_json:
        click.echo(json.dumps({"database": str(database)} | asdict(site), indent=2, default=datetime.isoformat))
    else:
        click.echo(f"Database: {database}")
        _print_site_status(site)


def _print_site_status(site: SiteStatus) -> None:
    format_time = partial(format_optional_time, zone=site.timezone)
    last_run = site.last_run
    if last_run and not last_run.finished_at:
        last_run_text = f"under way, {last_run.fraction:.0%} {last_run.activity}"
    else:
        last_run_text = format_time(last_run.finished_at if last_run else None)
    processors_text = "; ".join(
        f"{processor.name} on {processor.host}, last used {format_time(processor.used_at)}"
        for processor in site.processors
    )
    click.echo(f"Times:    {site.timezone}")
    click.echo(f"Worker:   {'running' if site.worker_running else 'not running'}")
    click.echo(f"Neural:   {processors_text or 'nothing has run yet'}")
    click.echo(f"Last run: {last_run_text}\n")
    if site.devices:
        rows = [
            (device.name, device.state, format_time(device.last_data), format_time(device.last_run), device.candidates)
            for device in site.devices
        ]
        print_table([("device", "state", "last data", "last analysed", "to review"), *rows])
    else:
        click.echo("No devices yet. Load readings with `monitor ingest`.")
    for failure in site.failures:
        click.echo(f"Failed: {failure}")
    for name, count in site.set_aside.items():
        click.echo(f"Set aside: {count:,} from the source {name}. `monitor sources` has the causes.")


COMMANDS = (run, worker, status)
