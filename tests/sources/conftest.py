"""Fixtures for the tests of server sources."""

import subprocess

import pytest


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Self-signed pairs, NAME.pem and NAME-key.pem."""
    directory = tmp_path_factory.mktemp("certificates")
    for name in ("server", "client", "untrusted"):
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
        command += ["-addext", f"subjectAltName=URI:urn:test:{name},IP:127.0.0.1"]
        command += ["-keyout", f"{name}-key.pem", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
def new_location(tmp_path):
    """Use only SQLite, since a reader does not depend on the monitor's own database."""
    return lambda: str(tmp_path / "monitor.db")


@pytest.fixture
def count_rows_at_every_pull(monkeypatch):
    """A SQL source postpones its search for late rows after a slow one, as a busy machine can cause."""
    monkeypatch.setattr("monitor.sources.sql.reader._COUNT_INTERVAL_FACTOR", 0)
