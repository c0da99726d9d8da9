"""Comments, footers, malformed rows and truncated last lines."""

import pytest

from tests.support.files import make_csv, make_timestamps

LINES = make_csv("time,flow,temp", range(30), range(30)).splitlines()
TIME = "2024-03-20 00:00"


def insert_line(line, line_number):
    return "\n".join([*LINES[: line_number - 1], line, *LINES[line_number - 1 :]]) + "\n"


@pytest.mark.parametrize("line", ["", "  ", ",,", "# filter changed, again", f"#{TIME},1,2", ",// clock set", LINES[0]])
@pytest.mark.parametrize("line_number", [2, 20, 32])
def test_skips_blank_lines_comments_and_repeated_headers(read_content, line, line_number):
    assert read_content(insert_line(line, line_number)).values["flow"] == list(range(30))


@pytest.mark.parametrize("footer", ["Total,435,435", ",435,435", "30 rows\nEnd of export", "Mean,1,1\n\nMax,2,2,2"])
def test_skips_and_reports_footer(read_content, footer):
    result = read_content(insert_line(footer, 32))
    assert result.values["flow"] == list(range(30))
    assert "line 32" in result.report.skipped_lines["below the table"].first_occurrence


MALFORMED_ROWS = [
    "2024-13-45 00:00,1,2",
    "2024-02-30 00:00,1,2",
    "2024-03-20 25:00,1,2",
    f"{TIME},1",
    f"{TIME},1,5,2",
    TIME[:9],
]


@pytest.mark.parametrize("line", MALFORMED_ROWS)
@pytest.mark.parametrize("line_number", [2, 5, 20, 32])
def test_refuses_malformed_row_at_any_line(get_refusal, small_blocks, line, line_number):
    assert f"pump.csv, line {line_number}:" in get_refusal(insert_line(line, line_number))


@pytest.mark.parametrize("line", ["yesterday,1,2", ",1,2", "#REF!,1,2", "########,1,2"])
@pytest.mark.parametrize("line_number", [2, 20])
def test_refuses_values_without_timestamp(get_refusal, line, line_number):
    assert f"line {line_number}:" in get_refusal(insert_line(line, line_number))


@pytest.mark.parametrize("line", ["time,temp,flow", "Pump 2", f'{TIME},1,"2'])
def test_refuses_other_text_between_data_rows(get_refusal, line):
    assert "line 20:" in get_refusal(insert_line(line, 20))


def test_refuses_unquoted_decimal_commas(get_refusal):
    assert "decimal comma" in get_refusal(make_csv("time,flow", ["1,5", "2,5"]))


def test_line_numbers_account_for_multi_line_cells(get_refusal):
    assert "line 5:" in get_refusal(make_csv("time,flow,note", [1, 2], ['"two\nlines"', "x"]) + "2024-99-01,3,x\n")


@pytest.mark.parametrize("truncated_line", ["2024-03-2", "2024-03-20 0", TIME, f"{TIME},1"])
def test_skips_truncated_last_line(read_content, truncated_line):
    result = read_content("\n".join([*LINES, truncated_line]))
    assert result.times == make_timestamps(30)
    assert "still being written" in result.report_text


@pytest.mark.parametrize("truncated_line", ["2024-03-2", "2024-03-20", "2024-03-20 1"])
def test_skips_truncated_timestamp_in_last_column(read_content, truncated_line):
    complete_rows = "".join(f"1,{time}\n" for time in make_timestamps(3))
    assert read_content(f"flow,time\n{complete_rows}1,{truncated_line}").times == make_timestamps(3)


def test_reads_complete_last_line_without_terminator(read_content):
    assert read_content("\n".join(LINES)).times == make_timestamps(30)
