"""A temporary Postgres server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def execute_admin_statement(server_url, statement):
    """Execute a statement outside a transaction, as CREATE DATABASE and DROP DATABASE require."""
    import psycopg

    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(statement)


class PostgresServer:
    """A new cluster with its files in `directory`. `url` has no database name."""

    def __init__(self, directory):
        debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        search_path = os.pathsep.join([*map(str, debian_directories), os.environ["PATH"]])
        self._pg_ctl = shutil.which("pg_ctl", path=search_path)
        assert self._pg_ctl, "Postgres is not installed. `make test` installs it."
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        self._user = "postgres" if is_root else None  # Postgres refuses to run as root
        self._directory, self._port = directory, find_free_port()
        self.url = f"postgresql://monitor@127.0.0.1:{self._port}"
        if self._user:
            shutil.chown(directory, self._user)
        self._run_pg_ctl("initdb", "-o", "-U monitor -A trust -E UTF8 --no-locale --no-sync")

    def start(self):
        # The offset of +05:45 exposes code that depends on the server's time zone.
        options = f"-h 127.0.0.1 -p {self._port} -k {self._directory} -c fsync=off -c timezone=Asia/Kathmandu"
        self._run_pg_ctl("start", "-l", f"{self._directory}/log", "-o", options)

    def crash(self):
        """Stop the server without a checkpoint, if it is running."""
        self._run_pg_ctl("stop", "-m", "immediate", check=False)

    def _run_pg_ctl(self, *arguments, check=True):
        command = [self._pg_ctl, "-D", f"{self._directory}/data", "-s", *arguments]
        subprocess.run(command, check=check, user=self._user, cwd=self._directory, stdout=subprocess.DEVNULL)


@contextmanager
def run_postgres_server(parent_directory=None):
    """Yield a running `PostgresServer`, and delete it afterwards."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        server = PostgresServer(directory)
        server.start()
        try:
            yield server
        finally:
            server.crash()


@contextmanager
def provide_postgres_url():
    with run_postgres_server() as server:
        yield server.url
