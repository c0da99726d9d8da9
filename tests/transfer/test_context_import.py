"""`monitor import-context`, and the selection of unusual entries."""

import pytest

from monitor.errors import Refusal
from monitor.review.context import list_unusual_context, read_device_context
from monitor.storage.context import ContextEntry, list_context_entries, store_context_entries
from monitor.storage.event_queries import find_event
from monitor.transfer.context_import import ContextOptions, read_context_file, store_context_table
from monitor.transfer.formats import write_table_file
from tests.support.commands import get_cli_output
from tests.support.events import add_device, add_event, at_hour
from tests.support.pumps import change_settings, on_sqlite, read_export, run_query, run_statement

LOG = "Turbine,Start,End,Code,Message\npump,2025-03-04 11:00,2025-03-04 13:00,7,Öl low\n"
ENTRY = ContextEntry(at_hour(34), at_hour(36), "alarm", "Öl low")


@pytest.fixture
def paris_database(database):
    run_statement(database, add_device)
    change_settings(database, timezone="Europe/Paris")
    return database


def import_content(database, content, **options):
    data = content.encode() if isinstance(content, str) else content
    table = run_query(database, read_context_file, "log.csv", data, ContextOptions(**options))
    return run_statement(database, store_context_table, table, "test")


@on_sqlite
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LOG, {}),
        (LOG.replace(",", ";").replace("2025-03-04", "04.03.2025").encode("cp1252"), {}),
        (
            f"Alarm log\n\n{LOG}".replace(",", "\t").replace("2025-03-04", "3/4/2025").encode("utf-16"),
            {"date_order": "mdy"},
        ),
        ("Asset ID,Start (UTC),End (UTC),Description\nPUMP,2025-03-04 10:00,2025-03-04 12:00,Öl low", {}),
        ("Start date,Start time,End date,End time,Text\n2025-03-04,11:00,2025-03-04,13:00,Öl low", {"device": "pump"}),
        (LOG.replace("Turbine", "WEA").replace("Message", "Was"), {"device_column": "WEA", "text_column": "Was"}),
    ],
)
def test_reads_log_however_it_was_saved(paris_database, content, options):
    assert import_content(paris_database, content, **options) == [
        "1 new entries on 1 device, 0 repeated or already stored."
    ]
    assert run_query(paris_database, list_context_entries, 1) == [ENTRY]


def test_counts_skipped_rows_extends_open_entries_and_removes_a_file(paris_database, tmp_path):
    assert import_content(
        paris_database, LOG.replace("2025-03-04 13:00", "") + "fan,2025-03-04,,,Off\npump,soon,,,Off"
    )[1:] == [
        "Skipped 1 row with the unknown device 'fan', first in line 3.",
        "Skipped 1 row with a time that is neither a date nor a Unix time, first in line 4.",
    ]
    assert import_content(paris_database, LOG) == ["0 new entries on 1 device, 1 repeated or already stored."]
    import_content(paris_database, "Equipment,Date,Work order,Description\npump,2025-03-05,17,=New seal")
    assert read_export(paris_database, "context")[["end", "type", "text"]].to_numpy().tolist() == [
        [ENTRY.end, "alarm", "Öl low"],
        [at_hour(47), "work order", "17: =New seal"],
    ]
    database_option, export_path = ("--db", paris_database.location), tmp_path / "export.csv"
    write_table_file([read_export(paris_database, "context")], export_path, "Asia/Kolkata")
    assert get_cli_output("import-context", export_path, *database_option).startswith("0 new")
    assert (
        get_cli_output("import-context", "log.csv", "--remove", *database_option)
        == "Removed the 2 entries of log.csv\n"
    )
    assert run_query(paris_database, list_context_entries, 1) == []


@on_sqlite
@pytest.mark.parametrize(
    ("content", "message"), [("a,b\n1,2", "no header"), (LOG.replace("pump", "fan"), "no usable row")]
)
def test_refuses_file_without_usable_rows(paris_database, content, message):
    with pytest.raises(Refusal, match=message):
        import_content(paris_database, content)


@on_sqlite
def test_lists_rare_texts_near_an_event_and_no_routine_ones(paris_database):
    hours_by_text = {"Self-test": range(0, 2400, 24), "Oil low": [499, 503], "Door open": [490], "Overspeed": [100]}
    hours_by_text |= {"Trip": range(21, 2400, 120), "Cable twist": range(10, 2400, 120)}  # at hours 501 and 490
    entries = [
        ContextEntry(at_hour(hour), at_hour(hour), "alarm", text)
        for text, hours in hours_by_text.items()
        for hour in hours
    ]
    with paris_database.write() as connection:
        store_context_entries(connection, 1, entries, "log.csv")
        event = find_event(connection, add_event(connection, 1, at_hour(500), 9))
        groups = list_unusual_context(read_device_context(connection, 1, (event.start, event.end)), event)
    assert [(group.entries[0].text, len(group.entries)) for group in groups] == [
        ("Oil low", 2),
        ("Trip", 1),
        ("Door open", 1),
    ]
