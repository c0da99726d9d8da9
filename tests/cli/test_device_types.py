import io
import json
from contextlib import closing

import pandas as pd
import pytest

from monitor.storage.database import Database
from tests.support.commands import get_cli_error, get_cli_output
from tests.support.pumps import change_settings, dump_tables, load_readings
from tests.support.sisters import SISTERS_ONLY, make_sisters


@pytest.fixture
def site():
    with closing(Database()) as database:
        change_settings(database, **SISTERS_ONLY)
        for device, readings in make_sisters(4, 15).items():
            load_readings(database, readings, device)
        yield database


def list_types():
    return [" ".join(line.split()) for line in get_cli_output("types", "list").splitlines()[1:]]


def get_settings(*options):
    return json.loads(get_cli_output("settings", *options))


def import_table(tmp_path, text, run_command=get_cli_output):
    (tmp_path / "signals.csv").write_text(text)
    return run_command("signals", "import", tmp_path / "signals.csv")


def test_inferred_type_is_named_split_and_switched_off(site):
    get_cli_output("run")
    assert list_types() == ["like-pump-0 yes (pump-0), (pump-1), (pump-2), (pump-3)"]
    get_cli_output("settings", "--type", "like-pump-0", "signals.heat.limits.high=90")
    get_cli_output("types", "rename", "like-pump-0", "Pumps")
    get_cli_output("types", "split", "Pumps", "Spares", "pump-3")
    get_cli_output("types", "switch", "Spares", "off")
    get_cli_output("run")
    assert list_types() == ["Pumps yes pump-0, pump-1, pump-2", "Spares switched off pump-3"]
    assert get_settings("--device", "pump-3")["signals"]["heat"]["limits"]["high"] == 90


def test_device_that_behaves_like_a_named_type_joins_it_without_its_settings(site):
    get_cli_output("types", "assign", "Pumps", "pump-0", "pump-1")
    get_cli_output("settings", "--type", "Pumps", "criticality=high")
    get_cli_output("run")
    assert list_types() == ["Pumps yes pump-0, pump-1, (pump-2), (pump-3)"]
    assert [get_settings("--device", name)["criticality"] for name in ("pump-1", "pump-2")] == ["high", "normal"]


def test_rejected_type_commands_change_nothing(site):
    get_cli_output("types", "assign", "Pumps", "pump-0", "pump-1")
    get_cli_output("types", "assign", "Spares", "pump-2")
    tables = dump_tables(site)
    assert "Did you mean 'Pumps'" in get_cli_error("types", "switch", "Pump", "off")
    assert "no device type" in get_cli_error("settings", "--type", "Fans")
    assert "already is a type" in get_cli_error("types", "rename", "Pumps", "Spares")
    assert "Give the type a name" in get_cli_error("types", "rename", "Pumps", " ")
    assert "not of the type" in get_cli_error("types", "split", "Pumps", "New", "pump-3")
    assert "but not all" in get_cli_error("types", "split", "Pumps", "New", "pump-0", "pump-1")
    assert dump_tables(site) == tables


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_exported_signal_table_imports_without_a_change(site, tmp_path, suffix):
    get_cli_output("types", "assign", "Pumps", "pump-0", "pump-1")
    get_cli_output("settings", "signals.flow.label==Flow, in", "signals.flow.main=false")
    get_cli_output("settings", "--type", "Pumps", 'signals.heat.limits={"low": -0.125, "high": 1200}')
    get_cli_output("settings", "--device", "pump-0", "signals.heat.limits={}", "signals.heat.kind=slow")
    get_cli_output("signals", "export", "--out", path := tmp_path / f"signals{suffix}")
    tables = dump_tables(site)
    assert get_cli_output("signals", "import", path) == "Changed 0 of 21 rows.\n"
    assert dump_tables(site) == tables


def test_edited_signal_table_changes_all_layers(site, tmp_path):
    get_cli_output("types", "assign", "Pumps", "pump-0", "pump-1")
    get_cli_output("settings", "--device", "pump-0", "signals.heat.label=Bearing")
    rows = [";pump-0;heat;;;No;", ";pump-1;heat;;;;limits_high", "Pumps;;heat;;90,5;;", ";;heat;-5;;;"]
    header = "Type;Device;Signal;Limits low;Limits high;Main;Not inherited"
    assert import_table(tmp_path, "\n".join([header, *rows])) == "Changed 4 of 4 rows.\n"
    heat = [get_settings("--device", f"pump-{index}")["signals"]["heat"] for index in range(3)]
    assert [tuple(signal["limits"].values()) for signal in heat] == [(-5, 90.5), (-5, None), (-5, None)]
    assert (heat[0]["label"], heat[0]["main"]) == ("Bearing", False)
    table = pd.read_csv(io.StringIO(get_cli_output("signals", "export"))).set_index(["device", "signal"])
    assert table["not_inherited"].dropna().to_dict() == {("pump-1", "heat"): "limits_high"}


def test_wrong_signal_table_changes_nothing(site, tmp_path):
    tables = dump_tables(site)
    for rows, message in [
        ("pump-1;heat;1,200", "line 3: limits_high is '1,200', a number whose comma"),
        ("pump-1;heat;n/a", "line 3: limits_high is 'n/a'"),
        ("pump-1;haet;1", "line 3: The device has no signal 'haet'"),
        ("pump-9;heat;1", "line 3: There is no device 'pump-9'"),
        ("pump-0;heat;1", "line 3: an earlier row"),
    ]:
        assert message in import_table(tmp_path, f"device;signal;limits_high\npump-0;heat;90\n{rows}", get_cli_error)
    assert "Did you mean 'limits_high'" in import_table(
        tmp_path, "device,signal,limit_high\npump-0,heat,1", get_cli_error
    )
    assert dump_tables(site) == tables
