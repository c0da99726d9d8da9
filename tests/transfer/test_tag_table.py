"""Reading the table that maps tags to devices and signals."""

import pytest
import xlsxwriter

from monitor.errors import Refusal
from monitor.transfer.imports import read_tag_table
from tests.support.loading import write_old_file

HEADER = "tag,device,signal\n"
EXPECTED_TAGS = {"Kühler 1": ("pump", "flow"), "spare": None}


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Kühler 1,pump,flow,\nspare,,,\n",
        HEADER + "Ku\u0308hler\xa01,pump,flow\n,,\nspare\nspare\n",
        "sep=;\nTags of line 1\n\nSignal;Device;Tag\nflow;pump;Kühler 1\n;;spare\n",
    ],
)
def test_reads_csv_variants(tmp_path, text):
    assert read_tag_table(write_old_file(tmp_path / "tags.csv", text)) == EXPECTED_TAGS


def test_reads_workbook(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "tags.xlsx") as workbook:
        workbook.add_worksheet("Empty")
        sheet = workbook.add_worksheet()
        sheet.write_row(2, 1, ["tag", "device", "signal"])
        sheet.write_row(3, 1, [4.1, 7, "flow"])
    assert read_tag_table(tmp_path / "tags.xlsx") == {"4.1": ("7", "flow")}


def test_refuses_sheet_over_cell_limit(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "tags.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["tag", "device", "signal"])
        sheet.write(400_000, 100, "distant cell")
    with pytest.raises(Refusal, match="cells per sheet"):
        read_tag_table(tmp_path / "tags.xlsx")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a,pump,flow\na,fan,flow\n", "line 3: an earlier row maps the tag 'a'"),
        (HEADER + "a,pump,flow, inlet\n", "line 2: more cells"),
        (HEADER + ",pump,flow\n", "line 2: the row has no tag"),
        ("tag,signal\na,flow\n", "no header with the columns tag, device, signal"),
    ],
)
def test_refuses_invalid_table(tmp_path, text, cause):
    with pytest.raises(Refusal, match=cause):
        read_tag_table(write_old_file(tmp_path / "tags.csv", text))
