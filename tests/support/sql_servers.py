"""Temporary MariaDB and PgBouncer servers on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.support.postgres import find_free_port

_STARTUP_TIMEOUT_SECONDS = 120
_IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0


def _find_program(name):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    assert path, f"{name} is not installed. `make test` installs it."
    return path


@contextmanager
def _run_server(command, port, user=None):
    with subprocess.Popen(command, user=user, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
                assert time.monotonic() < deadline, f"{command[0]} does not listen on port {port}"
                time.sleep(0.05)
            yield
        finally:
            process.kill()


@contextmanager
def run_mariadb():
    """Yield the URL of a new server, without a database name. It has no accounts, and accepts any login."""
    with tempfile.TemporaryDirectory() as directory:
        port = find_free_port()
        command = [_find_program("mariadbd"), "--no-defaults", f"--datadir={directory}", f"--socket={directory}/socket"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--skip-grant-tables", "--innodb-log-file-size=8M"]
        # The offset of +05:45 exposes code that depends on the server's time zone.
        command += ["--default-time-zone=+05:45", *(["--user=root"] if _IS_ROOT else [])]
        with _run_server(command, port):
            yield f"mysql://monitor@127.0.0.1:{port}"


@contextmanager
def run_pgbouncer(database_url, pool_size):
    """Yield a URL that reaches the Postgres database `database_url` through PgBouncer in transaction mode."""
    url, port = sa.make_url(database_url), find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        configuration = Path(directory, "pgbouncer.ini")
        configuration.write_text(
            f"[databases]\n* = host={url.host} port={url.port} user={url.username}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\n"
        )
        # PgBouncer refuses to run as root.
        with _run_server([_find_program("pgbouncer"), configuration], port, "nobody" if _IS_ROOT else None):
            yield url.set(port=port).render_as_string()
