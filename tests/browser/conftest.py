"""Fixtures for the tests that drive the dashboard in Chromium."""

import sqlite3
from contextlib import closing

import pytest

from monitor.configuration import configure_site
from monitor.core.paths import PROJECT_ROOT
from monitor.ingest.files import load_file
from monitor.storage.database import Database
from monitor.worker.run import run_job
from tests.support.browser import launch_chromium, new_page, run_dashboard_server

# Daylight saving time ends there on 6 April 2025 (03:00 becomes 02:00), within the sample plant's 60 days.
SITE_TIMEZONE = "Australia/Sydney"


def _create_site(path):
    database = Database(path)
    with database.write() as connection:
        configure_site(
            connection, {"timezone": SITE_TIMEZONE, "detectors": ["relation", "forecast", "spread", "wear"]}, "test"
        )
    return database


@pytest.fixture(scope="session")
def analysed_sample(tmp_path_factory):
    database = _create_site(tmp_path_factory.mktemp("sample") / "sample.db")
    for path in sorted((PROJECT_ROOT / "sample_data" / "readings").iterdir()):
        load_file(database, path, {})
    assert run_job(database) == []
    database.close()
    return str(database)


@pytest.fixture
def plant(analysed_sample, tmp_path):
    """A copy of the analysed sample plant that the test can modify."""
    with closing(sqlite3.connect(analysed_sample)) as source, closing(sqlite3.connect(tmp_path / "plant.db")) as copy:
        source.backup(copy)
    with closing(Database(tmp_path / "plant.db")) as database:
        yield database


@pytest.fixture
def empty_site(tmp_path):
    with closing(_create_site(tmp_path / "empty.db")) as database:
        yield database


@pytest.fixture
def url(plant):
    with run_dashboard_server(plant, "--no-worker") as server_url:
        yield server_url


# Playwright keeps an event loop running in this thread, so it must not outlive the browser tests.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens a path in a new browser context, and returns the page.

    The test fails if a page requests another host, violates its Content Security Policy or has a JavaScript error.
    """
    pages, problems = [], []

    def open_in_new_context(server_url, path, **options):
        page = new_page(browser, server_url, **{"timezone_id": "America/Los_Angeles"} | options)
        allowed_prefixes = (server_url, "blob:", "data:", tmp_path.as_uri())
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or problems.append(request.url))
        page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(error))
        pages.append(page)
        page.goto(path)
        return page

    yield open_in_new_context
    for number, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"last-{number}.png")
        page.context.close()
    assert problems == []
