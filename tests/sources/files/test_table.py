"""Header detection, column names and column roles."""

import pytest

from tests.support.files import make_csv, make_timestamps

TIME_0, TIME_1, TIME_2 = make_timestamps(3)
ROWS = f"{TIME_0},1.5,20\n{TIME_1},2.5,21\n{TIME_2},3.5,22\n"
EXPECTED_VALUES = {"flow": [1.5, 2.5, 3.5], "temp": [20, 21, 22]}


@pytest.mark.parametrize(
    "header",
    [
        "time,flow,temp",
        ",flow,temp",
        "# time,flow,temp",
        "Hetki,flow,temp",
        "Pump house\n\ntime,flow,temp\n",
        'The 6" line,,\n,,\ntime,flow,temp',
        "sep=,\ntime,flow,temp",
        "2024-03-01\nExported,2024-03-01 10:00\nSerial,1234\ntime,flow,temp",
        "Made,Serial\n2024-03-01 10:00,1234\n\ntime,flow,temp",
        "LOG,site,model,version,table\ntime,flow,temp\n,Avg,Max",
        ",Inlet,\ntime,flow,temp",
        ",flow,temp\n,Analog,Analog\nYYYY-MM-DD,[l/s],[K]",
        "time,flow,temp,",
    ],
)
def test_finds_header_in_preamble(read_content, header):
    result = read_content(f"{header}\n{ROWS}")
    assert (result.values, result.times) == (EXPECTED_VALUES, [TIME_0, TIME_1, TIME_2])


@pytest.mark.parametrize(
    ("header", "units"),
    [
        ("time,flow [m³/h],Temp (°C)", {"flow": "m³/h", "Temp": "°C"}),
        ("time,flow,temp\n,l/s,Deg C", {"flow": "l/s", "temp": "Deg C"}),
        ("time,flow,temp\nunit,furlongs,-", {"flow": "furlongs", "temp": ""}),
        ("time,T (inlet),T[2]", {"T (inlet)": "", "T[2]": ""}),
        ("time,T [°C],T [K]", {"T [°C]": "°C", "T [K]": "K"}),
        ("time,T,T", {"T": "", "T #2": ""}),
        (",Inlet,Outlet\ntime,T,T", {"Inlet T": "", "Outlet T": ""}),
        ("time,101,102", {"101": "", "102": ""}),
        ("time,A,V", {"A": "", "V": ""}),
        ("time,P,T\n,bar,K", {"P": "bar", "T": "K"}),
        ('time,"flow\n[l/s]", Ku\u0308hler\u00a0 1', {"flow": "l/s", "Kühler 1": ""}),
    ],
)
def test_parses_names_and_units(read_content, header, units):
    assert read_content(f"{header}\n{ROWS}").units == units


def test_group_name_applies_to_following_columns(read_content):
    result = read_content(make_csv(",Pump 1,,Pump 2,\ntime,flow,temp,flow,temp", [1], [2], [3], [4]))
    assert result.values == {"Pump 1 flow": [1], "Pump 1 temp": [2], "Pump 2 flow": [3], "Pump 2 temp": [4]}


def test_refuses_data_without_header(get_refusal):
    assert "no row of names" in get_refusal(ROWS)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ("time,flow\n", "no rows of data"), ("a,b\n1,2\n", "date")]
)
def test_refuses_file_without_table(get_refusal, text, cause):
    assert cause in get_refusal(text)


def test_device_comes_from_option_then_column_then_file_stem(read_content):
    text = make_csv("time,Device,flow", ["P1", "P1"], [1, 2])
    assert list(read_content(text, device="Mill").readings) == [("Mill", "flow")]
    assert list(read_content(text).readings) == [("P1", "flow")]
    assert list(read_content(make_csv("time,flow", [1]), name="line 2.v1.CSV").readings) == [("line 2.v1", "flow")]


def test_refuses_to_mix_two_devices_under_one_name(get_refusal):
    assert "Leave out --device" in get_refusal(make_csv("time,device,flow", ["P1", "P2"], [1, 2]), device="Mill")


@pytest.mark.parametrize(
    "header", ["timestamp,device,signal,value", "DateTime,Asset ID,TagName,Val", "t,Laite,Suure,Arvo"]
)
def test_reads_long_table(read_content, header):
    keys = [(device, signal) for device in ("P1", "P2") for signal in ("flow", "temp")]
    rows = [
        f"{time},{device},{signal},{index + 0.5}\n"
        for time in (TIME_0, TIME_1)
        for index, (device, signal) in enumerate(keys)
    ]
    options = {"signal_column": "suure"} if "Suure" in header else {}
    readings = read_content(header + "\n" + "".join(rows), **options).readings
    assert readings == {key: [(TIME_0, index + 0.5), (TIME_1, index + 0.5)] for index, key in enumerate(keys)}


def test_long_table_uses_unit_column_and_skips_metadata(read_content):
    result = read_content(make_csv("time,tag,value,unit,batch", ["flow", "temp"], [1, 2], ["l/s", "K"], [7, 9]))
    assert (result.values, result.units) == ({"flow": [1], "temp": [2]}, {"flow": "l/s", "temp": "K"})
    assert "batch" in result.report.skipped_columns


def test_long_table_appends_names_of_several_value_columns(read_content):
    assert read_content(make_csv("time,tag,min,max", ["flow"], [1], [2])).values == {"flow min": [1], "flow max": [2]}


def test_refuses_one_signal_in_two_units(get_refusal):
    assert "line 3" in get_refusal(make_csv("time,tag,value,unit", ["p", "p"], [1, 1000], ["bar", "mbar"]))


def test_refuses_value_without_signal_name(get_refusal):
    assert "line 3" in get_refusal(make_csv("time,tag,value", ["p", ""], [1, 2]))


def test_numeric_columns_with_role_names_are_signals(read_content):
    result = read_content(make_csv("time,signal,machine,quality,status", [1.5, 2], ["on", "off"], [97, 98], [0, 1]))
    assert result.values == {"signal": [1.5, 2], "machine": [1, 0], "quality": [97, 98], "status": [0, 1]}


def test_infers_device_column_from_repeated_times(read_content):
    rows = [f"{time},{name},1,2\n" for time in (TIME_0, TIME_1) for name in ("North", "South")]
    assert {device for device, _ in read_content("time,turbine,a,b\n" + "".join(rows)).readings} == {"North", "South"}


def test_integer_key_column_requires_option(read_content, get_refusal):
    text = "time,turbine,a\n" + "".join(f"{time},{index},{index}.5\n" for time in (TIME_0, TIME_1) for index in (1, 2))
    assert "--device-column" in get_refusal(text)
    assert list(read_content(text, device_column="turbine").readings) == [("1", "a"), ("2", "a")]


def test_series_stacked_beyond_head_require_option(read_content, get_refusal, small_blocks):
    text = "time,turbine,a\n" + "".join(
        f"{time},{name},1\n" for name in ("North", "South") for time in make_timestamps(20)
    )
    assert "line 22" in get_refusal(text)
    assert len(read_content(text, device_column="turbine").readings) == 2
    assert len(read_content(make_csv("time,shift,a", ["early"] * 10 + ["late"] * 10, range(20))).readings) == 1


def test_reads_side_by_side_tables(read_content):
    result = read_content(
        f"Trend 1 Time,flow,Trend 2 Time,temp\n{TIME_0},1,{TIME_1},20\n{TIME_1},2,{TIME_2},21\n{TIME_2},3,,\n"
    )
    assert result.readings == {
        ("pump", "flow"): [(TIME_0, 1), (TIME_1, 2), (TIME_2, 3)],
        ("pump", "temp"): [(TIME_1, 20), (TIME_2, 21)],
    }


def test_selects_among_several_time_columns(read_content, get_refusal):
    text = f"installed,time,flow,received\n2020-01-01,{TIME_0},1,{TIME_1}\n2020-01-01,{TIME_1},2,{TIME_2}\n"
    assert read_content(text).times == [TIME_0, TIME_1]
    assert read_content(text, time_column="Received").times == [TIME_1, TIME_2]
    assert "'received'" in get_refusal(text, time_column="sent")


def test_skips_row_number_columns(read_content):
    assert read_content(f",No.,time,starts\n0,1,{TIME_0},5\n1,2,{TIME_1},6\n").values == {"starts": [5, 6]}


@pytest.mark.parametrize("header", ["time,Messpunkt,Wert", "time,Suure,Arvo"])
def test_infers_signal_column_from_alternating_text(read_content, header):
    assert read_content(make_csv(header, ["flow", "temp"] * 6, [1, 20] * 6)).values == {
        "flow": [1] * 6,
        "temp": [20] * 6,
    }


def test_remarks_column_is_not_signal_column(read_content):
    assert read_content(make_csv("time,value,Remarks", [1, 2], ["fine", "noisy"])).values == {"value": [1, 2]}


@pytest.mark.parametrize(
    ("name", "devices"), [("device", ["1A", "2A"]), ("Device ID", ["7", "8"]), ("unit", ["U1", "U2"])]
)
def test_short_codes_are_device_names(read_content, name, devices):
    text = f"time,{name},a,b\n" + "".join(f"{time},{device},1.5,2\n" for time in (TIME_0, TIME_1) for device in devices)
    assert list(read_content(text).readings) == [(device, signal) for signal in "ab" for device in devices]


@pytest.mark.parametrize(
    ("name", "texts"),
    [("Tuuli", ["N", "NE", "SW"] * 8), ("Sky", list("abcbacbcabacabcacbabcbca")), ("x", ["Auto", "Hand"] * 12)],
)
def test_changing_text_without_evidence_is_not_device(read_content, name, texts):
    result = read_content(make_csv(f"time,a,b,{name}", range(24), range(24), texts))
    assert {device for device, _ in result.readings} == {"pump"}


@pytest.mark.parametrize("names", [list("pqr" * 8), list("pqrqprqrpqprpqrprqpqrqrp")])
def test_infers_device_column_from_interleaved_series(read_content, names):
    levels = [100 * ord(name) + index % 2 for index, name in enumerate(names)]
    result = read_content(make_csv("time,a,b,laite", levels, range(24), names))
    assert {device for device, _ in result.readings} == set("pqr")


def test_entity_is_device_beside_several_values(read_content):
    assert list(read_content(make_csv("time,Entity,a,b", ["P1"], [1], [2])).readings) == [("P1", "a"), ("P1", "b")]
    assert list(read_content(make_csv("time,Entity,a", ["P1"], [1])).readings) == [("pump", "P1")]


def test_typed_value_columns_are_one_value(read_content):
    text = make_csv("time,tag,int_value,float_value,id", ["a", "b", "$STOP$"], [1, "NULL", 0], ["", 2.5, ""], [4, 9, 2])
    assert read_content(text).values == {"a": [1], "b": [2.5]}


def test_tags_that_differ_in_case_are_one_signal_unless_simultaneous(read_content):
    assert read_content(make_csv("time,tag,value", ["FLOW", "flow", "flow"], [1, 2, 3])).values == {"flow": [1, 2, 3]}
    text = f"time,tag,value\n{TIME_0},Pin,1\n{TIME_0},pin,2\n"
    assert read_content(text).values == {"Pin": [1], "pin": [2]}


def test_reads_labelled_header_block(read_content):
    result = read_content(f"Interval,1,h\nChannel,01,01\nRange,100,100\nUnit,bar,bar\nKind,Min,Max\nData\n{ROWS}")
    assert result.units == {"01 Min": "bar", "01 Max": "bar"}


def test_skips_format_row_and_identifier(read_content):
    assert read_content(make_csv("time,site_no,flow\n19d,8s,12n", ["0123"] * 2, [1, 2])).values == {"flow": [1, 2]}


def test_row_uuid_is_not_signal_name(read_content):
    assert read_content(make_csv("time,id,value", ["a" * 32, "b" * 32], [1, 2])).values == {"value": [1, 2]}
