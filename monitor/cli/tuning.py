"""The commands `learning`, `similar`, `evaluate` and `tune`."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    open_database,
    print_message,
    print_table,
    show_progress,
    write_frames,
)
from monitor.errors import Refusal

if TYPE_CHECKING:
    from monitor.storage.database import Database
    from monitor.tuning.metrics import DetectorMetrics
    from monitor.tuning.repository import StoredSearch
    from monitor.tuning.search import ParetoPoint
    from monitor.tuning.search_state import SearchResult

# The keys of SEARCH_SPACES. Importing that module would make `monitor --help` load pandas.
SEARCH_SPACE_NAMES = ("thresholds", "peaks", "dbscan")
_MAX_SIMILAR_EVENTS = 10
_MAX_LISTED_TUNINGS = 20
_POLL_SECONDS = 0.5

_device_option = click.option("--device", "device_names", metavar="NAME", multiple=True, help="Only this device.")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.command()
@database_option
def learning() -> None:
    """Show what was learned from verdicts: how the queue is ranked, and what is set aside."""
    from monitor.feedback.service import get_feedback_status

    with open_database().read() as connection:
        status = get_feedback_status(connection)
    click.echo("\n".join(status.sentences))
    if status.staleness_warning:
        print_message(f"{status.staleness_warning} `monitor run` starts one now.")


@click.command()
@click.argument("event_id", metavar="[EVENT]", type=int, required=False)
@click.option("--span", nargs=3, metavar="DEVICE START END", help="Search the hourly values for similar spans.")
@click.option("--signal", "signals", metavar="NAME", multiple=True, help="With --span. Default: all.")
@database_option
def similar(event_id: int | None, span: tuple[str, str, str] | None, signals: tuple[str, ...]) -> None:
    """List similar events or spans, with their verdicts, causes and fixes, as CSV."""
    from monitor.feedback.similarity import find_similar_events
    from monitor.feedback.span_search import find_similar_spans
    from monitor.storage.devices import get_device_by_name, get_signal_units
    from monitor.storage.event_queries import find_event
    from monitor.storage.settings import get_site_settings
    from monitor.transfer.imports import parse_time_field
    from monitor.transfer.page_exports import build_similar_events_frame, build_similar_spans_frame

    if (event_id is None) == (span is None):
        raise Refusal("Give either an event's id or --span DEVICE START END.")
    with open_database().read() as connection:
        zone = get_site_settings(connection).timezone
        if span:
            device_name, start_text, end_text = span
            device = get_device_by_name(connection, device_name)
            query_span = parse_time_field(start_text, "start", zone), parse_time_field(end_text, "end", zone)
            signal_names = signals or list(get_signal_units(connection, device.id))
            spans = find_similar_spans(connection, device, query_span, signal_names, include_other_devices=True)
            frame = build_similar_spans_frame(spans)
        elif event := find_event(connection, event_id or 0):
            frame = build_similar_events_frame(find_similar_events(connection, event.id, _MAX_SIMILAR_EVENTS))
        else:
            raise Refusal(f"There is no event {event_id}. `monitor export events` lists them.")
    write_frames([frame], None, zone)


@click.command()
@_device_option
@_json_option
@database_option
def evaluate(device_names: tuple[str, ...], as_json: bool) -> None:
    """Show each detector's recall of the labelled faults, its candidates, and its overlap with the others."""
    from monitor.storage.devices import get_device_by_name, list_devices
    from monitor.tuning.evaluation import QUEUE_ROW, evaluate_detectors

    with open_database().read() as connection:
        devices = [get_device_by_name(connection, name) for name in dict.fromkeys(device_names)]
        evaluation = evaluate_detectors(connection, devices or list_devices(connection))
    rows, exclusion_reasons = evaluation.rows, evaluation.exclusion_reasons
    if not rows:
        raise Refusal("\n".join(exclusion_reasons) or "There are no readings yet. Load some with `monitor ingest`.")
    for reason in exclusion_reasons:
        print_message(f"Left out: {reason}")
    if not rows[QUEUE_ROW].fault_count:
        print_message(
            "No fault is labelled in the scored hours, so there is no recall. Give verdicts, or import labels."
        )
    if as_json:
        click.echo(json.dumps(_serialize_metrics(rows), indent=2))
    else:
        _print_metrics(rows)


def _serialize_metrics(rows: Mapping[str, DetectorMetrics]) -> dict[str, object]:
    """Users' scripts depend on these keys."""
    return {
        name: {
            "devices": metrics.device_count,
            "faults": metrics.fault_count,
            "found": metrics.detected_count,
            "found_alone": metrics.uniquely_detected_count,
            "candidates": metrics.candidate_count,
            "dismissed": metrics.dismissed_count,
            "alarm_hours": metrics.alarm_steps,
            "scored_hours": metrics.scored_steps,
            "recall": metrics.recall,
            "overlap": {other: metrics.get_overlap_fraction(other) for other in rows if other != name},
        }
        for name, metrics in rows.items()
    }


def _print_metrics(rows: Mapping[str, DetectorMetrics]) -> None:
    from monitor.tuning.evaluation import QUEUE_ROW

    header = "detector", "faults", "found", "recall", "found alone", "candidates", "dismissed", "time in alarm"
    metric_rows = [
        (
            name,
            metrics.fault_count,
            metrics.detected_count,
            _format_fraction(metrics.recall),
            "-" if name == QUEUE_ROW else metrics.uniquely_detected_count,
            metrics.candidate_count,
            metrics.dismissed_count,
            _format_fraction(metrics.alarm_fraction),
        )
        for name, metrics in rows.items()
    ]
    print_table([header, *metric_rows], align_right=True)

    click.echo("\nThe share of each row's candidates that the column's detector has too:")
    overlap_rows = [
        (name, *(_format_fraction(metrics.get_overlap_fraction(other)) for other in rows))
        for name, metrics in rows.items()
    ]
    print_table([("", *rows), *overlap_rows], align_right=True)


@click.command()
@click.argument("space_names", nargs=-1, type=click.Choice(SEARCH_SPACE_NAMES))
@_device_option
@click.option("--apply", "apply_recommended", is_flag=True, help="Apply the advised point, if there is one.")
@click.option(
    "--point", "point_number", type=int, metavar="N", help="Apply this point of the last search, without a new search."
)
@click.option("--applied", "list_applied", is_flag=True, help="List the latest tunings, with their numbers.")
@click.option("--roll-back", "rollback_id", type=click.IntRange(1), metavar="NUMBER", help="Roll back this tuning.")
@_json_option
@database_option
def tune(
    space_names: tuple[str, ...],
    device_names: tuple[str, ...],
    apply_recommended: bool,
    point_number: int | None,
    list_applied: bool,
    rollback_id: int | None,
    as_json: bool,
) -> None:
    """Search for the settings that find the most labelled faults with the fewest candidates.

    It searches the voters' thresholds, the peak detector's parameters for each signal, and DBSCAN's radius, or only
    the ones named. Nothing changes without --apply or --point.
    """
    from monitor.storage.devices import get_device_by_name

    if sum(map(bool, (apply_recommended, point_number is not None, list_applied, rollback_id))) > 1:
        raise Refusal("Give only one of --apply, --point, --applied and --roll-back.")
    if (list_applied or rollback_id) and (space_names or device_names or as_json):
        raise Refusal("--applied and --roll-back cannot be combined with a search's name, --device or --json.")
    database = open_database()
    with database.read() as connection:
        device_ids = sorted({get_device_by_name(connection, name).id for name in device_names})

    if list_applied:
        _print_tunings(database)
    elif rollback_id:
        _roll_back(database, rollback_id)
    elif point_number is not None:
        if len(space_names) != 1:
            raise Refusal(f"--point needs the name of one search, as in `monitor tune peaks --point {point_number}`.")
        _apply_point(database, _get_finished_search(database, space_names[0], device_ids), point_number)
    else:
        _run_searches(database, space_names, device_ids, apply_recommended, as_json)


def _run_searches(
    database: Database, space_names: Sequence[str], device_ids: Sequence[int], apply_recommended: bool, as_json: bool
) -> None:
    """Each search in `space_names` must give a result. If that is empty, all are run, and one result is enough."""
    from monitor.tuning.runner import parse_search_result

    searches = [_run_search(database, name, device_ids) for name in dict.fromkeys(space_names or SEARCH_SPACE_NAMES)]
    results = {search.subject: parse_search_result(search) for search in searches if search.result}
    if as_json:
        click.echo(json.dumps({name: _serialize_result(result) for name, result in results.items()}, indent=2))
    else:
        for result in results.values():
            _print_result(database, result)

    for search in searches:
        if search.error:
            print_message(f"{search.subject}: {search.error}")
        elif apply_recommended:
            front = results[search.subject].front
            if point := front.recommended_point:
                _apply_point(database, search, front.get_point_number(point))
    if not (apply_recommended or as_json) and any(result.front.points for result in results.values()):
        example = f"monitor tune {next(iter(results))} --point N{' --device …' if device_ids else ''}"
        print_message(f"Nothing was changed. Apply a point as in `{example}`.")
    if not results or (space_names and len(results) < len(searches)):
        raise Refusal("A search gave no result.")


def _run_search(database: Database, space_name: str, device_ids: Sequence[int]) -> StoredSearch:
    """Request a search and run it to its end. Running workers may take some of its time slices."""
    from monitor.core.identity import get_local_user, get_worker_name
    from monitor.status import list_running_workers
    from monitor.tuning.replay import AnalysisPendingError
    from monitor.tuning.repository import find_search
    from monitor.tuning.runner import request_search, run_search_time_slice

    with database.write() as connection:
        search_id = request_search(connection, space_name, device_ids, get_local_user())
    with show_progress() as report_progress:
        while True:
            with database.read() as connection:
                search = find_search(connection, search_id)
            if search is None:
                raise Refusal(f"A new {space_name} search has replaced this one. Run the command again to join it.")
            if search.finished_at:
                return search
            try:
                if run_search_time_slice(database, search, get_worker_name(), report_progress):
                    continue
            except AnalysisPendingError:
                with database.read() as connection:
                    if not list_running_workers(connection):  # nothing would ever run the analysis
                        raise
            report_progress("Waiting for a worker", search.fraction)
            time.sleep(_POLL_SECONDS)


def _get_finished_search(database: Database, space_name: str, device_ids: Sequence[int]) -> StoredSearch:
    from monitor.tuning.repository import find_latest_search

    with database.read() as connection:
        search = find_latest_search(connection, space_name, device_ids)
    if not (search and search.result):
        raise Refusal(f"There is no finished search of {space_name} on these devices. Run it first, without --point.")
    return search


def _get_points_by_name(result: SearchResult) -> dict[str, ParetoPoint]:
    front = result.front
    return {"now": front.baseline} | {str(number): point for number, point in enumerate(front.points, 1)}


def _serialize_result(result: SearchResult) -> dict[str, object]:
    """Users' scripts depend on these keys."""
    front = result.front
    points = {
        name: {
            "found": point.detected_count,
            "held_out": point.held_out_count,
            "candidates": point.candidate_count,
            "alarm_share": point.alarm_fraction,
            "advised": point is front.recommended_point,
            "parameters": None if point is front.baseline else result.get_trial_options(point.trial),
        }
        for name, point in _get_points_by_name(result).items()
    }
    return {"faults": front.fault_count, "trials": front.trial_count, "points": points}


def _print_result(database: Database, result: SearchResult) -> None:
    from monitor.storage.settings import get_all_device_settings
    from monitor.tuning.descriptions import format_non_voter_warning, format_point_parameters, format_recommendation

    front = result.front
    click.echo(f"{result.space.title}. {front.trial_count:,} trials on {front.fault_count:,} labelled faults.")
    point_rows = [
        (
            name,
            point.detected_count,
            "-" if point is front.baseline else point.held_out_count,
            point.candidate_count,
            _format_fraction(point.alarm_fraction),
        )
        for name, point in _get_points_by_name(result).items()
    ]
    print_table([("point", "found", "held out", "candidates", "time in alarm"), *point_rows], align_right=True)
    click.echo(format_recommendation(front))
    if front.recommended_point:
        for text in format_point_parameters(result, front.recommended_point):
            click.echo(f"  {text}")
        with database.read() as connection:
            if warning := format_non_voter_warning(result, get_all_device_settings(connection)):
                click.echo(warning)
    click.echo()


def _apply_point(database: Database, search: StoredSearch, point_number: int) -> None:
    from monitor.core.identity import get_local_user
    from monitor.tuning.runner import apply_search_point

    with database.write() as connection:
        tuning_id = apply_search_point(connection, search, point_number, get_local_user())
    print_message(
        f"Applied point {point_number} of {search.subject} as tuning {tuning_id}. The next run rescores the history; "
        f"`monitor run` starts one now. `monitor tune --roll-back {tuning_id}` undoes it."
    )


def _roll_back(database: Database, tuning_id: int) -> None:
    from monitor.core.identity import get_local_user
    from monitor.tuning.changes import roll_back_tuning

    with database.write() as connection:
        roll_back_tuning(connection, tuning_id, get_local_user())
    print_message(f"Rolled back tuning {tuning_id}. The next run restores the events; `monitor run` starts one now.")


def _print_tunings(database: Database) -> None:
    from monitor.core.formatting import format_count
    from monitor.storage.settings import get_site_settings
    from monitor.tuning.repository import list_tuned_device_ids, list_tunings

    with database.read() as connection:
        tunings = list_tunings(connection, _MAX_LISTED_TUNINGS)
        zone = get_site_settings(connection).timezone
        for tuning in reversed(tunings):
            created_at = format_optional_time(tuning.created_at, zone)
            device_count = len(list_tuned_device_ids(connection, tuning.id))
            summary = f"{', '.join(tuning.tuned)} on {format_count(device_count, 'device')}"
            rollback_note = f"; rolled back by {tuning.rolled_back_by}" if tuning.rolled_back_at else ""
            click.echo(f"{tuning.id:>5}  {created_at}  {tuning.author}: {summary}{rollback_note}")
    if not tunings:
        print_message("No tuning has been applied yet.")


def _format_fraction(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


COMMANDS = (learning, similar, evaluate, tune)
