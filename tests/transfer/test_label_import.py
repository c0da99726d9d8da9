"""`monitor import-labels`."""

import pandas as pd
import pytest

from monitor.core.enums import Verdict
from monitor.errors import Refusal
from monitor.review.label_import import LabelImportResult
from monitor.storage.label_queries import list_current_labels
from monitor.storage.labels import revise_label
from monitor.transfer.imports import import_label_file
from tests.support.commands import get_cli_output
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    drop_period,
    get_time,
    label_span,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
)

NOTES = ['Lager 80 °C, "heiß"', "=1+1", "'=1", "two\nlines", "a\rb", " 007 ", "NA", "", "_x000D_", "轴承"]
HEADER = "device,start,end,verdict,author,note\n"
ROW = "pump,2024-03-01T10:00:00+01:00,2024-03-01T12:00:00+01:00,sensor_fault,fitter,80 °C\n"


@pytest.fixture
def paris_database(database):
    load_readings(database, make_pump_readings(1))
    change_settings(database, timezone="Europe/Paris")
    return database


def import_content(database, content, name="labels.csv"):
    data = content.encode() if isinstance(content, str) else content
    return run_statement(database, import_label_file, name, data, "importer")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_labels_survive_two_export_import_round_trips(new_database, tmp_path, suffix):
    first, second, third = databases = [new_database() for _ in range(3)]
    for database, zone in zip(databases, ("Europe/Paris", "Asia/Kathmandu", "UTC"), strict=True):
        change_settings(database, timezone=zone)
        for name in ("=10LAC", "007"):
            load_readings(database, make_pump_readings(1).rename(columns={"heat": "a;b"}), name)
    for day, note in enumerate(NOTES):
        details = {"note": note, "cause": note, "work_order": "0012", "signals": ["flow", "a;b"][: day % 3]}
        verdict, device = list(Verdict)[day % 7], ("=10LAC", "007")[day % 2]
        label_span(first, get_time(day), get_time(day, 1.5), verdict, device, "@Zoë", **details)
    file = tmp_path / f"labels.{suffix}"
    for source, target in ((first, second), (second, third)):
        get_cli_output("export", "labels", "--db", source.location, "--out", file)
        assert get_cli_output("import-labels", file, "--db", target.location).startswith(f"{len(NOTES)} new")
        for database in (source, target):
            assert get_cli_output("import-labels", file, "--db", database.location).startswith("0 new")
        pd.testing.assert_frame_equal(read_export(target, "labels"), read_export(first, "labels"))


@on_sqlite
@pytest.mark.parametrize(
    "content",
    [
        (HEADER + ROW).replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        (HEADER + ROW).replace(",", "\t").encode("utf-16"),
        (HEADER + ROW).replace(",", ", ").encode("utf-8-sig"),
        f"Verdicts of March\n\n{HEADER.title()}{ROW}\n,,,\n{HEADER}{ROW}",
        HEADER + ROW.replace(":00+01:00", "").replace("T", " ").replace("sensor_fault", "Sensor fault"),
        HEADER + ROW.replace(":00+01:00", "").replace("2024-03-01T", "01.03.2024 "),
    ],
)
def test_imports_file_resaved_by_spreadsheet(paris_database, content):
    assert import_content(paris_database, content).new_count == 1
    [label] = run_query(paris_database, list_current_labels, 1)
    assert (label.start, label.end) == (get_time(1, 9), get_time(1, 11))
    assert (label.verdict, label.note) == ("sensor_fault", "80 °C")


@on_sqlite
@pytest.mark.parametrize(
    ("invalid_row", "cause"),
    [
        (ROW.replace("pump", "pmp"), "line 3: There is no device 'pmp'"),
        (ROW.replace("sensor_fault", "broken"), "line 3: 'broken' is not a verdict"),
        (ROW.replace("T12", "T09"), "line 3: A label must end after"),
        (
            ROW.replace("2024-03-01T10:00:00+01:00", "01/03/2024"),
            "line 3: The start '01/03/2024' is a date whose order",
        ),
        (ROW.replace("2024-03-01T10:00:00+01:00", "2023-10-29 02:30"), "line 3: .* clocks repeat"),
        (ROW.replace("2024-03-01T10", "1901-01-01T00"), "line 3: .* not in the years"),
        (ROW.replace("80 °C", "hot, loud"), "line 3: more cells"),
        (ROW.replace("80 °C", '"hot') + ROW, "line 3: .*quotes"),
        (HEADER.replace("note", "verdict"), "line 3: two columns are named verdict"),
    ],
)
def test_refuses_entire_file_with_one_invalid_row(paris_database, invalid_row, cause):
    with pytest.raises(Refusal, match=cause):
        import_content(paris_database, HEADER + ROW + invalid_row)
    assert read_export(paris_database, "labels").empty


@on_sqlite
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_refuses_file_without_label_table(paris_database, name):
    for content in (b"", b"time,flow\n", bytes(range(256))):
        with pytest.raises(Refusal, match=name):
            import_content(paris_database, content, name)


def test_reimport_does_not_restore_changed_or_withdrawn_label(paris_database):
    import_content(paris_database, HEADER + ROW)
    for verdict in ("fault", None):
        label = run_query(paris_database, list_current_labels, 1)[0]
        run_statement(paris_database, revise_label, label, "fitter", verdict=verdict)
        assert import_content(paris_database, HEADER + ROW) == LabelImportResult(
            new_count=0, changed_count=0, existing_count=1
        )
    assert read_export(paris_database, "labels").empty


def test_imported_label_sets_verdict_of_overlapping_event(paris_database):
    analyse_readings(paris_database, drop_period(make_pump_readings(3), get_time(1, 9), 4))
    import_content(paris_database, HEADER + ROW.replace("fitter", ""))
    assert list(read_export(paris_database, "events")["verdict"]) == ["sensor_fault"]
    assert list(read_export(paris_database, "labels")["author"]) == ["importer"]


@pytest.mark.parametrize(
    ("old_text", "new_text"), [("Leak", "Worn seal"), (",fault,", ",expected,"), ("T03:00:00", "T05:00:00")]
)
def test_edited_row_becomes_next_version_of_its_label(paris_database, old_text, new_text):
    label_id = label_span(paris_database, get_time(0), get_time(0, 2), note="Leak")
    label_span(paris_database, get_time(0), get_time(0, 2), "unsure", author="other")
    exported = get_cli_output("export", "labels", "--db", paris_database.location)
    edited = exported.replace(old_text, new_text, 1)
    assert import_content(paris_database, edited) == LabelImportResult(0, 1, 1)
    for content in (edited, exported):
        assert import_content(paris_database, content) == LabelImportResult(0, 0, 2)
    _, label = run_query(paris_database, list_current_labels, 1)
    assert (label.replaces_id, label.author, label.changed_by) == (label_id, "tester", "importer")
    assert new_text in get_cli_output("export", "labels", "--db", paris_database.location)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-03-01T12:00,normal,flwo", "line 2: pump has no signal 'flwo'. Did you mean 'flow'"),
        ("2024-03-01T12:00,normal," + "; ".join(["flow"] * 9), "line 2: The label names more signals than pump has"),
        ("2124-03-01T12:00,normal,", "line 2: The end, 2124-03-01, is in the future"),
        ("2025-03-01T12:00,normal,", "line 2: The end, 2025-03-01, is long after the last data"),
    ],
)
def test_rejects_unknown_signal_and_mistyped_year(paris_database, row, message):
    with pytest.raises(Refusal, match=message):
        import_content(paris_database, f"device,start,end,verdict,signals\npump,2024-03-01T10:00,{row}")
