"""The scenario that compares the response times of pages and API lists on the demo and on a large site."""

import os
import secrets
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from benchmarks.speed.api import build_request_paths, time_requests
from benchmarks.speed.measurement import BenchmarkContext, Metric, ScenarioOutput, run_monitor
from benchmarks.speed.pages import launch_chromium, open_signed_in_page, time_pages
from benchmarks.speed.sites import create_demo_site, enlarge_site, review_half_of_events
from monitor.storage.database import Database

type TimedRound = Callable[[], Iterator[tuple[str, float]]]  # yields each action's title and seconds

MONITOR_COMMAND = (sys.executable, "-m", "monitor")
USER_NAME = "benchmark"
API_ROUNDS, PAGE_ROUNDS = 21, 5


def measure_lists(context: BenchmarkContext) -> ScenarioOutput:
    device_count, event_count = context.scale_size(1000), context.scale_size(50_000)
    with ExitStack() as stack:
        browser = stack.enter_context(launch_chromium())
        demo_site, large_site = (stack.enter_context(context.create_database()) for _ in range(2))
        create_demo_site(demo_site)
        backup_path = context.work_directory / "demo.backup"
        run_monitor(demo_site.location, "backup", backup_path)
        run_monitor(large_site.location, "restore", backup_path)
        enlarge_site(large_site, device_count, event_count)

        api_rounds, page_rounds = [], []
        for database in (demo_site, large_site):
            review_half_of_events(database)
            password, token = _create_credentials(database)
            url = stack.enter_context(_run_server(database))
            api_rounds.append(partial(time_requests, url, token, build_request_paths(database)))
            page_rounds.append(partial(time_pages, open_signed_in_page(browser, url, USER_NAME, password)))

        large_site_text = f"with {device_count:,} devices and {event_count:,} events against the demo"
        yield from _compare_sites(f"The worst API list {large_site_text}", api_rounds, API_ROUNDS)
        yield from _compare_sites(f"The worst page {large_site_text}", page_rounds, context.scale_size(PAGE_ROUNDS))


def _compare_sites(title: str, site_rounds: list[TimedRound], round_count: int) -> ScenarioOutput:
    """Alternate between the rounds of the demo and the large site, so that other load on the machine affects both."""
    samples_by_action = defaultdict(lambda: ([], []))
    for _ in range(1 + round_count):
        for site_index, run_round in enumerate(site_rounds):
            for action, seconds in run_round():
                samples_by_action[action][site_index].append(seconds)

    ratios, large_site_ms = {}, {}
    for action, site_samples in samples_by_action.items():
        # The first round warms up the browser's cache and the servers' imports.
        demo_ms, large_site_ms[action] = (1000 * median(samples[1:]) for samples in site_samples)
        ratios[action] = large_site_ms[action] / demo_ms
        yield f"{action}: {demo_ms:.0f} ms on the demo, {large_site_ms[action]:.0f} ms on the large site"
    worst = max(ratios, key=ratios.__getitem__)
    value = f"{ratios[worst]:.2f}× ({worst}, {large_site_ms[worst]:.0f} ms); median {median(ratios.values()):.2f}×"
    yield Metric(title, "1.5× or less", value)


def _create_credentials(database: Database) -> tuple[str, str]:
    """Create an admin account and an API token, and return the password and the token."""
    password = secrets.token_urlsafe()
    run = partial(subprocess.run, env=_get_environment(database), capture_output=True, text=True, check=True)
    run([*MONITOR_COMMAND, "users", "add", USER_NAME], input=password)
    return password, run([*MONITOR_COMMAND, "tokens", "add", USER_NAME]).stdout.strip()


@contextmanager
def _run_server(database: Database) -> Iterator[str]:
    """Run `monitor serve` without a worker, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*MONITOR_COMMAND, "serve", "--port", str(port), "--no-worker"]
    process = subprocess.Popen(command, env=_get_environment(database), stderr=subprocess.PIPE, text=True)
    try:
        if not any(url in line for line in process.stderr):  # it prints the URL when it is ready
            raise RuntimeError(f"{command} exited before it was ready")
        yield url
    finally:
        process.terminate()
        _, log = process.communicate(timeout=60)
        print(log, end="", file=sys.stderr)
    if "Traceback" in log:
        raise RuntimeError("The server logged an error, so the times are not valid.")


def _get_environment(database: Database) -> dict[str, str]:
    return os.environ | {"MONITOR_DB": database.location}
