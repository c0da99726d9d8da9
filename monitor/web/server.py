"""Runs `app.py` under Uvicorn, and checks beforehand that it can start.

Uvicorn and Streamlit are imported late, so that the checks report a problem without that delay.
"""

import errno
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from monitor.alerts.outbox import record_served_address
from monitor.auth.accounts import has_any_account
from monitor.core.paths import PROJECT_ROOT
from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.storage.database import Database
from monitor.web.auth.policy import ServerPolicy

# Set in code, so that no configuration file or working directory can override them.
STREAMLIT_OPTIONS: dict[str, Any] = {
    "global.developmentMode": False,
    "global.disableWidgetStateDuplicationWarning": True,
    "browser.gatherUsageStats": False,
    "server.headless": True,
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.enableXsrfProtection": True,
    "server.maxUploadSize": 500,
    "client.toolbarMode": "minimal",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.disableDataExport": True,  # unlike Streamlit's export, the pages' exports escape formulas
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,
    "runner.fastReruns": False,  # a second click must not interrupt the run that the first one started
    "logger.enableRich": False,
    "logger.level": "warning",
    "theme.baseFontSize": 15,
    "theme.baseRadius": "0.4rem",
    "theme.showWidgetBorder": True,
    "theme.headingFontSizes": ["1.6rem", "1.3rem", "1.1rem"],
    "theme.headingFontWeights": [600, 600, 600],
    "theme.light.primaryColor": "#256aa8",
    "theme.light.textColor": "#1c2530",
    "theme.light.backgroundColor": "#ffffff",
    "theme.light.secondaryBackgroundColor": "#f4f6f9",
    "theme.dark.primaryColor": "#3d86c9",
    "theme.dark.textColor": "#e4e9f0",
    "theme.dark.backgroundColor": "#12171e",
    "theme.dark.secondaryBackgroundColor": "#1c232d",
}
_UVICORN_OPTIONS: dict[str, Any] = {
    "log_level": "warning",
    "server_header": False,
    "ws_per_message_deflate": False,
    "timeout_graceful_shutdown": 3,
}


def check_can_listen(host: str, port: int) -> None:
    """Raise `Refusal` if the address cannot be bound."""
    _open_listening_socket(host, port).close()


def check_accounts_exist(database: Database, policy: ServerPolicy) -> None:
    """Raise `Refusal` if other machines could reach a site that has no accounts."""
    with database.read() as connection:
        if not (policy.is_local or has_any_account(connection)):
            raise Refusal(
                f"Serving other machines requires logins, and {database} has no accounts. Create one with "
                "`monitor users add NAME` (with the same --db, if any), then start the dashboard again."
            )


def serve_dashboard(database: Database, policy: ServerPolicy, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is called with the dashboard's URL once it accepts requests."""
    import uvicorn
    from streamlit.web.bootstrap import load_config_options

    class NotifyingServer(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                on_ready(url)

    url = _get_dashboard_url(policy, port)
    # A full disk must not prevent the start.
    with suppress(DatabaseUnavailableError), database.write() as connection:
        record_served_address(connection, url)
    os.environ["MONITOR_DB"] = database.location
    policy.export_to_environment()
    load_config_options(STREAMLIT_OPTIONS | {"server.address": policy.host, "server.port": port})
    # `proxy_headers` trusts X-Forwarded-For from this machine and from the addresses in FORWARDED_ALLOW_IPS.
    server = NotifyingServer(uvicorn.Config(_load_app(), proxy_headers=not policy.is_local, **_UVICORN_OPTIONS))

    # After its shutdown, Uvicorn raises the signal again. The default handlers would then end the process before the
    # caller has cleaned up.
    stop_signals = signal.SIGINT, signal.SIGTERM
    previous_handlers = {number: signal.signal(number, server.handle_exit) for number in stop_signals}
    try:
        with _open_listening_socket(policy.host, port) as listening_socket:
            server.run([listening_socket])
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _get_dashboard_url(policy: ServerPolicy, port: int) -> str:
    if policy.public_urls:
        return policy.public_urls[0]
    host = socket.gethostname() if policy.host in ("", "0.0.0.0", "::") else policy.host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _open_listening_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise Refusal(f"Cannot listen on port {port} of {host}: {cause}. Choose another with {option}.") from None


def _load_app() -> Any:
    """Import `app.py` by its path, since it is not part of the `monitor` package."""
    spec = spec_from_file_location("monitor_app", PROJECT_ROOT / "app.py")
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.app
