"""The command `alerts`, which configures alert targets and lists sent messages."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.common import database_option, open_author_transaction, open_database, print_message
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.settings.alerts import AlertTarget


def _add_target_options(command: Callable[..., None]) -> Callable[..., None]:
    topics = click.Choice(["events", "reminders", "digest", "job", "cases", "assignments", "report"])
    for option in (
        click.option("--password-variable", metavar="NAME", help="The variable that holds the URL's password."),
        click.option("--topic", "topics", type=topics, multiple=True, help="Only this. Default: all."),
        click.option("--severity", type=click.Choice(["low", "medium", "high"]), help="The minimum. Default: low."),
        click.option("--area", "areas", metavar="NAME", multiple=True, help="Only this area. Default, or '': all."),
    ):
        command = option(command)
    return command


def _select_provided_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user passed. `--area ''` becomes an empty list, which selects all areas."""
    provided = {name: value for name, value in options.items() if value not in (None, ())}
    if "areas" in provided:
        provided["areas"] = [area for area in provided["areas"] if area]
    return provided


@click.group(invoke_without_command=True)
@database_option
@click.pass_context
def alerts(context: click.Context) -> None:
    """Send events by mail, Teams, Slack or a webhook."""
    if not context.invoked_subcommand:
        context.invoke(list_targets)


@alerts.command("list")
@database_option
def list_targets() -> None:
    """List the recipients, with what waits for each and why."""
    from monitor.alerts.messages import format_alert_time
    from monitor.alerts.targets import list_target_statuses
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        statuses = list_target_statuses(connection)
        zone = get_site_settings(connection).timezone
    for status in statuses:
        click.echo(f"{status.name} ({status.state}) {status.target.url}\n  {_format_target_filters(status.target)}")
        if backlog := status.backlog:
            retry_text = f"; next try from {format_alert_time(status.retry_at, zone)}" if status.retry_at else ""
            click.echo(f"  {backlog.alerts:,} waiting since {format_alert_time(backlog.since, zone)}{retry_text}")
        if status.note:
            click.echo(f"  {status.note}")
    if not statuses:
        print_message("There are no recipients yet. Add one with `monitor alerts add`.")


@alerts.command("add")
@click.argument("name")
@click.argument("url")
@_add_target_options
@database_option
def add_target(name: str, **options: Any) -> None:
    """Add a recipient. It is sent what happens from now on.

    URL is a mail URL or a webhook's, without a secret, or else the name of an environment variable that holds the URL.

    \b
    monitor alerts add crew 'mailto://relay.example.com?from=monitor@example.com&to=crew@example.com'
    monitor alerts add teams MONITOR_SECRET_TEAMS --area Boilers --severity high
    """
    _save_target(name, options, is_new=True)


@alerts.command("change")
@click.argument("name")
@click.option("--url", help="As for `add`.")
@_add_target_options
@database_option
def change_target(name: str, **options: Any) -> None:
    """Change a recipient. What is not given stays."""
    _save_target(name, options, is_new=False)


def _save_target(name: str, options: dict[str, Any], is_new: bool) -> None:
    from monitor.alerts.delivery import get_dashboard_url
    from monitor.alerts.targets import add_alert_target, change_alert_target
    from monitor.alerts.transport import list_secret_variables
    from monitor.storage.devices import list_devices
    from monitor.storage.settings import get_site_settings

    save = add_alert_target if is_new else change_alert_target
    with open_author_transaction() as (connection, author):
        target = save(connection, name, _select_provided_options(options), author)
        device_areas = {device.area.casefold() for device in list_devices(connection)}
        dashboard_url = get_dashboard_url(connection, get_site_settings(connection).alerts)
    click.echo(f"{name}: {_format_target_filters(target)}")
    for area in target.areas:
        if area.casefold() not in device_areas:
            print_message(f"No device is in the area {area!r} yet.")
    for variable in list_secret_variables(target):
        if not os.environ.get(variable):
            print_message(f"{variable} is not set here. Set it wherever `monitor` is started.")
    print_message(f"Links lead to {dashboard_url}; `monitor alerts settings --address URL` changes that.")
    print_message(f"`monitor alerts test {name!r}` sends a test.")


@alerts.command("remove")
@click.argument("name")
@database_option
def remove_target(name: str) -> None:
    """Remove a recipient, and what still waits for it."""
    from monitor.alerts.targets import remove_alert_target

    with open_author_transaction() as (connection, author):
        remove_alert_target(connection, name, author)
    click.echo(f"Removed {name}.")


@alerts.command("test")
@click.argument("name")
@database_option
def test_target(name: str) -> None:
    """Send a test message now."""
    from monitor.alerts.targets import send_test_alert

    send_test_alert(open_database(), name)
    click.echo(f"Sent a test to {name}.")


@alerts.command("retry")
@database_option
def retry_targets() -> None:
    """Try now to send all that waits."""
    from monitor.alerts.service import send_due_alerts
    from monitor.alerts.targets import list_target_statuses, reset_target_backoffs

    database = open_database()
    with database.write() as connection:
        reset_target_backoffs(connection)
    send_due_alerts(database)
    with database.read() as connection:
        backlogged = [status for status in list_target_statuses(connection) if status.backlog]
    if failing_names := [status.name for status in backlogged if status.error]:
        raise Refusal(f"Alerts still wait for {', '.join(failing_names)}. `monitor alerts list` says why.")
    click.echo("The worker is sending the rest." if backlogged else "Nothing waits.")


@alerts.command("sent")
@click.option("--last", "limit", type=click.IntRange(1, 100_000), default=20, show_default=True)
@database_option
def list_sent_messages(limit: int) -> None:
    """List the latest messages."""
    from monitor.alerts.messages import format_alert_time, format_single_line
    from monitor.alerts.outbox import list_closed_messages
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        messages = list_closed_messages(connection, limit)
        zone = get_site_settings(connection).timezone
    for message in reversed(messages):
        closed_at, title = format_alert_time(message.closed_at, zone), format_single_line(message.message)
        error_text = f" ({'sent' if message.sent else 'not sent'}: {message.error})" if message.error else ""
        click.echo(f"{closed_at}  {message.target}  {title}{error_text}")
    if not messages:
        print_message("Nothing was sent in the last 30 days.")


@alerts.command("settings")
@click.option("--address", metavar="URL", help="Where people open the dashboard, for links.")
@click.option("--digest-hour", type=int, metavar="0-23", help="In the site's time zone.")
@database_option
def change_settings(**options: Any) -> None:
    """Show or change where links lead, and the hour of the daily digest."""
    from monitor.alerts.delivery import get_dashboard_url
    from monitor.alerts.targets import change_alert_settings
    from monitor.storage.settings import get_site_settings

    with open_author_transaction() as (connection, author):
        settings = change_alert_settings(connection, _select_provided_options(options), author)
        click.echo(f"Links lead to {get_dashboard_url(connection, settings)}")
        click.echo(f"The digest goes out at {settings.digest_hour:02}:00 {get_site_settings(connection).timezone}")


def _format_target_filters(target: AlertTarget) -> str:
    return f"{', '.join(target.topics)}; severity {target.severity} and above; {', '.join(target.areas) or 'all areas'}"


COMMANDS = (alerts,)
