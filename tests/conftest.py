"""Fixtures and markers for all tests. A missing Postgres, browser or broker fails a test; it never skips it."""

import os
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.postgres import execute_admin_statement, provide_postgres_url

# A test that uses one of these fixtures gets the marker of the same name.
SERVICE_FIXTURES = ("postgres", "mariadb", "browser", "broker")
SLOW_PATHS = [Path(__file__).parent / path for path in ("fault_injection", "worker/executors/test_cluster.py")]


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects tests
def pytest_collection_modifyitems(items):
    for item in items:
        for name in SERVICE_FIXTURES:
            if name in item.fixturenames:
                item.add_marker(name)
        # Fixtures such as `new_location` request the server at run time, depending on their parameter.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if any(isinstance(value, str) and value == "postgres" for value in parameters):
            item.add_marker("postgres")
        if any(item.path.is_relative_to(path) for path in SLOW_PATHS):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def restore_main_module(monkeypatch):
    """Streamlit's AppTest leaves its script as `__main__`, which multiprocessing would then run in each new process."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


@pytest.fixture(autouse=True)
def isolate_data_directory(tmp_path, monkeypatch):
    """Keep the tests away from the user's database."""
    monkeypatch.delenv("MONITOR_DB", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party data sets, which are not part of the project."""
    if not os.environ.get("MONITOR_TEST_DATA"):
        pytest.skip("MONITOR_TEST_DATA is not set")
    return Path(os.environ["MONITOR_TEST_DATA"])


@pytest.fixture(scope="session")
def postgres():
    """The URL of a temporary Postgres server, without a database name."""
    with provide_postgres_url() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def new_location(request, tmp_path):
    """A function that returns the location of a new, empty database. The test runs once for each backend."""

    def create_location():
        name = f"test_{uuid.uuid4().hex}"
        if request.param == "sqlite":
            return str(tmp_path / f"{name}.db")
        server_url = request.getfixturevalue("postgres")
        execute_admin_statement(server_url, f"CREATE DATABASE {name}")
        # Dropping it before the next checkpoint saves writing it to disk.
        request.addfinalizer(lambda: execute_admin_statement(server_url, f"DROP DATABASE {name} WITH (FORCE)"))
        return f"{server_url}/{name}"

    return create_location


@pytest.fixture
def new_database(new_location, request):
    """A function that opens a new, empty database whose site is in UTC."""
    from monitor.storage.database import Database
    from monitor.storage.settings import save_site_settings

    def create_database():
        database = Database(new_location())
        request.addfinalizer(database.close)
        with database.write() as connection:
            save_site_settings(connection, {"timezone": "UTC"}, "test")
        return database

    return create_database


@pytest.fixture
def database(new_database):
    return new_database()


@pytest.fixture
def site(database):
    """A database whose devices run only the relation detector, which is fast."""
    from tests.support.pumps import enable_detectors

    return enable_detectors(database)


@pytest.fixture
def new_site(new_database):
    """A function that returns a new `site`, with the named detectors in addition."""
    from tests.support.pumps import enable_detectors

    return lambda *detector_names: enable_detectors(new_database(), *detector_names)
