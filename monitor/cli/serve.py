"""The commands `serve` and `demo`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from monitor.cli.common import database_option, get_database_location, open_database, print_message
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.storage.database import Database
    from monitor.web.auth.policy import ServerPolicy

_port_option = click.option("--port", type=click.IntRange(1, 65535), default=8501, show_default=True)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs accounts.")
@_port_option
@click.option(
    "--public-url",
    "public_urls",
    metavar="URL",
    multiple=True,
    envvar="MONITOR_PUBLIC_URL",
    help="Where browsers reach it through a proxy or a DNS name. It needs accounts. Default: $MONITOR_PUBLIC_URL.",
)
@click.option(
    "--login-hours", type=click.IntRange(1, 400 * 24), default=12, show_default=True, help="How long a login lasts."
)
@click.option(
    "--unencrypted-login",
    is_flag=True,
    envvar="MONITOR_UNENCRYPTED_LOGIN",
    show_envvar=True,
    help="Accept passwords from other machines without TLS, where others on the network can read them.",
)
@click.option("--no-worker", is_flag=True, help="Leave the scheduled job to `monitor worker`.")
@database_option
def serve(
    host: str, port: int, public_urls: tuple[str, ...], login_hours: int, unencrypted_login: bool, no_worker: bool
) -> None:
    """Serve the dashboard and the HTTP API, with a worker process."""
    from monitor.web.auth.oidc_settings import read_oidc_settings
    from monitor.web.auth.policy import ServerPolicy, normalize_public_url
    from monitor.web.server import check_accounts_exist, check_can_listen

    policy = ServerPolicy(host, tuple(map(normalize_public_url, public_urls)), login_hours, unencrypted_login)
    read_oidc_settings()  # raises if they are incomplete
    database = open_database()
    check_accounts_exist(database, policy)
    if not policy.can_accept_passwords:
        raise Refusal(
            "Passwords would cross the network unencrypted. Put a TLS proxy in front, and give its https:// address "
            "with --public-url or MONITOR_PUBLIC_URL. To accept the risk instead, pass --unencrypted-login."
        )
    check_can_listen(host, port)
    if unencrypted_login:
        print_message("Passwords may cross the network unencrypted, because --unencrypted-login is set.")
    _run_server(database, policy, port, worker_options=None if no_worker else [])


@click.command()
@_port_option
@click.option("--reset", is_flag=True, help="Start the demo afresh, without its verdicts and settings.")
@click.option("--db", "location", metavar="URL|FILE", help="Default: a file of its own in your data folder.")
def demo(port: int, reset: bool, location: str | None) -> None:
    """Load a simulated plant of 16 devices, serve it and keep feeding it."""
    from monitor.ingest.demo import feed_demo_plant, has_non_demo_data
    from monitor.storage.database import get_data_directory
    from monitor.web.auth.policy import ServerPolicy
    from monitor.web.server import check_can_listen

    check_can_listen("127.0.0.1", port)
    location = location or get_database_location()
    if reset and location:
        raise Refusal("--reset deletes only the demo's own database. Leave out --db, or name a new file.")
    if reset:
        for file in get_data_directory().glob("demo.db*"):
            file.unlink()
    database = open_database(location or str(get_data_directory() / "demo.db"))
    if has_non_demo_data(database):
        raise Refusal(f"{database} holds real readings, and the demo would mix its own in. Name another database.")
    print_message(f"Simulating the plant into {database}")
    feed_demo_plant(database)
    _run_server(database, ServerPolicy(), port, worker_options=["--feed-demo"])


def _run_server(database: Database, policy: ServerPolicy, port: int, worker_options: list[str] | None) -> None:
    """Serve until stopped, with the alert thread and, unless `worker_options` is None, a worker process."""
    from monitor.alerts.background import send_alerts_in_background
    from monitor.web.server import serve_dashboard
    from monitor.worker.supervisor import supervise_worker

    def on_ready(url: str) -> None:
        # Start the thread only now: importing Streamlit fails while another thread is importing NumPy.
        background_tasks.enter_context(send_alerts_in_background(database))
        print_message(f"Open {url} in a browser. Stop with Ctrl+C.")

    with ExitStack() as background_tasks:
        if worker_options is not None:
            background_tasks.enter_context(supervise_worker(database, worker_options))
        serve_dashboard(database, policy, port, on_ready)


COMMANDS = (serve, demo)
