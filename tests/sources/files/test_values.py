"""Numbers, placeholders, booleans and quality codes."""

import pytest

from tests.support.files import make_csv


def make_flow_csv(*cells, separator=";"):
    return make_csv(f"time{separator}flow", [f'"{cell}"' for cell in cells], separator=separator)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "-2", "+3", ".5", "1E3", "1.234e2"], [1.5, -2, 3, 0.5, 1000, 123.4]),
        (["1,5", "1,234", "1,5E+2"], [1.5, 1.234, 150]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1,234", "0,123"], [1.234, 0.123]),
        (["1\u00a0234,5", "1'234.5"], [1234.5, 1234.5]),
        (["−1.5", "(2.5)", "3.5-", "１２"], [-1.5, -2.5, -3.5, 12]),
        (["ON", "off", "True", "0", "Fault"], [1, 0, 1, 0, None]),
        (["71.5", "Off"], [71.5, None]),
        (["999", "-99.9", "9999", "-99", "0"], [999, -99.9, 9999, -99, 0]),
        (["5", "-9999", "-9999.0", "-99999", "-9999.9", "-999", "3.4e38", "-32768"], [5, *[None] * 7]),
        (["-1012", "-999", "-987"], [-1012, -999, -987]),
        (["5", "Bad", "I/O Timeout", "inf", "NaN", "#DIV/0!", "-", "<0.1", "1e999"], [5, *[None] * 8]),
        (["Bad", "Bad"], [None, None]),
        (["+ 1.5", "- 2"], [1.5, -2]),
        (["1", "", "2"], [1, 2]),
    ],
)
def test_parses_cell_values(read_content, cells, values):
    assert read_content(make_flow_csv(*cells)).values == {"flow": values}


def test_counts_placeholders_by_text(read_content):
    result = read_content(make_flow_csv(1, -9999, "Bad", "Bad", 9999, ""), placeholders="9999")
    assert result.report.placeholders == {"flow": {"-9999": 1, "Bad": 2, "9999": 1}}
    assert "flow: 4 invalid values" in result.report_text


@pytest.mark.parametrize(("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)])
def test_ambiguous_decimal_mark_requires_option(read_content, get_refusal, cell, point, comma):
    assert f"line 3: '{cell}'" in (message := get_refusal(make_flow_csv(5, cell)))
    assert "--decimal" in message
    assert read_content(make_flow_csv(cell), decimal="point").values == {"flow": [point]}
    assert read_content(make_flow_csv(cell), decimal="comma").values == {"flow": [comma]}


def test_assumes_decimal_point_without_contrary_evidence(read_content, get_refusal):
    assert read_content(make_flow_csv("1.234", separator=",")).values == {"flow": [1.234]}
    assert read_content(make_flow_csv("1.234", separator="\t")).values == {"flow": [1.234]}
    assert read_content("time;flow\n3/14/2024 1:00 PM;1.234\n").values == {"flow": [1.234]}
    assert "--decimal" in get_refusal(make_flow_csv("987", "1.012", separator="\t"))


def test_infers_decimal_mark_from_other_column_or_late_row(read_content, small_blocks):
    assert read_content(make_csv("time;a;b", ["1.234"], ["2,5"], separator=";")).values == {"a": [1234], "b": [2.5]}
    assert read_content(make_flow_csv(*["1,234"] * 40, "2,5")).values == {"flow": [1.234] * 40 + [2.5]}


def test_text_column_does_not_determine_decimal_mark(read_content):
    assert read_content(make_csv("time,note,a", ["see", "also", '"2,5"'], ["1.234"] * 3)).values["a"] == [1.234] * 3


def test_refuses_malformed_number(get_refusal):
    assert "line 3: '1.2.3'" in get_refusal(make_flow_csv(1.5, "1.2.3"))


def test_parses_units_in_cells(read_content, get_refusal):
    result = read_content(make_flow_csv("12.5 kW", "13 kW"))
    assert (result.values, result.units) == ({"flow": [12.5, 13]}, {"flow": "kW"})
    assert "line 3" in get_refusal(make_flow_csv("980 W", "1.1 kW"))


@pytest.mark.parametrize("early_cell", ["", "not fitted", "Bad"])
def test_reads_column_whose_numbers_start_late(read_content, small_blocks, early_cell):
    result = read_content(make_csv("time,a,late,note", range(62), [early_cell] * 60 + [1.5, 2.5], ["checked"] * 62))
    assert [value for value in result.values["late"] if value is not None] == [1.5, 2.5]
    assert result.report.skipped_columns == {"note": "no numbers"}


def test_long_table_mixes_numeric_boolean_and_text_signals(read_content):
    result = read_content(
        make_csv("time,tag,value", ["flow", "pump", "mode", "flow", "operator"], [2.5, "on", "Auto", "Bad", "Ann"])
    )
    assert result.values == {"flow": [2.5, None], "pump": [1], "mode": ["Auto"]}
    assert "'operator'" in result.report_text


@pytest.mark.parametrize(
    "codes", [["Good", "Bad", "good"], ["GoodClamped", "Uncertain", ""], [192, 0, 216], [0, 2**31, 0]]
)
def test_applies_quality_column_in_long_table(read_content, codes):
    result = read_content(make_csv("time,tag,value,quality", ["flow"] * 3, [1, 2, 3], codes))
    assert result.values == {"flow": [1, None, 3]}
    assert result.report.placeholders == {"flow": {f"quality {codes[1]}": 1}}


@pytest.mark.parametrize("header", ["time,a,a_quality,b,b.Quality", "time,a,Status,b,Status"])
def test_applies_one_quality_column_per_value_column(read_content, header):
    result = read_content(make_csv(header, [1, 2], ["Good", "Bad"], [3, 4], ["Bad", "Good"]))
    assert result.values == {"a": [1, None], "b": [None, 4]}


def test_machine_status_is_not_quality_column(read_content):
    assert read_content(make_csv("time,flow,status", [1, 2], ["OK", "Error"])).values == {
        "flow": [1, 2],
        "status": ["OK", "Error"],
    }


def test_vendor_quality_codes_require_option(read_content, get_refusal):
    text = make_csv("time,flow,flow_qc", [1, 2], [0, 1])
    assert "--good-quality" in get_refusal(text)
    assert read_content(text, good_quality="1").values == {"flow": [None, 2]}


def test_refuses_assumed_good_code_contradicted_by_later_block(get_refusal, small_blocks):
    assert "--good-quality" in get_refusal(make_csv("time,tag,value,quality", ["a"] * 21, range(21), [0] * 20 + [192]))


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("Validity", [1, 0, 1]),
        ("quality", ["true", "false", "true"]),
        ("quality", ["192.0", "24.0", "216.0"]),
        ("DataIntegrity", [192, 0, 192]),
        ("Status", ["", "E", ""]),
        ("Status", ["{ok}", '"{down,stale}"', "{alarm}"]),
    ],
)
def test_applies_validity_and_status_columns(read_content, name, codes):
    assert read_content(make_csv(f"time,tag,value,{name}", ["a"] * 3, [1, 2, 3], codes)).values == {"a": [1, None, 3]}


def test_product_quality_beside_value_is_signal(read_content):
    assert read_content(make_csv("time,value,quality", [1, 2], [80, 97])).values["quality"] == [80, 97]


def test_alarm_status_does_not_invalidate_value(read_content):
    assert read_content(make_csv("time,tag,value,status", ["a"] * 3, [1, 2, 3], ["", "HI", ""])).values == {
        "a": [1, 2, 3]
    }


def test_reads_state_columns_and_skips_remarks(read_content, small_blocks):
    modes = ["AUTO", "Bad", *["OFF"] * 20, "MANUAL"]
    result = read_content(make_csv("time,flow,FIC101,remark", range(23), modes, ["stop"] * 23))
    assert result.values["FIC101"] == ["AUTO", None, *modes[2:]]
    assert list(result.report.skipped_columns) == ["remark"]


def test_reads_cells_written_as_text_formulas(read_content):
    assert read_content('time,flow\n="2024-03-14 00:00",="1.5"\n').values == {"flow": [1.5]}


def test_unit_column_applies_to_single_value_column(read_content):
    assert read_content(make_csv("time,Unit,Value", ["°C"], [1])).units == {"Value": "°C"}
