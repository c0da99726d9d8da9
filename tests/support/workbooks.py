"""Minimal writers of single-sheet .ods, .xlsb and .xls workbooks, for which the project has no library."""

import io
import zipfile
from datetime import datetime, timedelta
from struct import pack

_DATE_FORMAT = 22  # Excel's built-in date-time format, used by style 1
_END_OF_CHAIN, _FREE = -2, -1


def build_zip(files, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_ods(rows):
    def encode_cell(value):
        match value:
            case datetime():
                return f'<table:table-cell office:value-type="date" office:date-value="{value.isoformat()}"/>'
            case float():
                return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    # LibreOffice pads a formatted sheet to its full size.
    padding = '<table:table-cell table:number-columns-repeated="16000"/>'
    body = "".join(f"<table:table-row>{''.join(map(encode_cell, row))}{padding}</table:table-row>" for row in rows)
    body += f'<table:table-row table:number-rows-repeated="1048000">{padding}</table:table-row>'
    sheet = f'<office:spreadsheet><table:table table:name="Data">{body}</table:table></office:spreadsheet>'
    return build_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:document-content><office:body>{sheet}</office:body></office:document-content>",
        }
    )


def build_xlsb(rows):
    def encode_record(kind, data=b""):
        return (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])) + bytes([len(data)]) + data

    def encode_text(value):
        return pack("<I", len(value)) + value.encode("utf-16-le")

    def encode_cell(column, value):
        if isinstance(value, str):
            return encode_record(6, pack("<II", column, 0) + encode_text(value))
        return encode_record(5, pack("<IId", column, *_to_style_and_number(value)))

    def encode_relationship(kind, target):
        url = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
        return f'<Relationships><Relationship Id="r1" Type="{url}" Target="{target}"/></Relationships>'

    sheet = (
        encode_record(129) + encode_record(148, pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1)) + encode_record(145)
    )
    for line, row in enumerate(rows):
        sheet += encode_record(0, pack("<I13x", line)) + b"".join(
            encode_cell(column, value) for column, value in enumerate(row)
        )
    formats = b"".join(encode_record(47, pack("<HH12x", 0, number)) for number in (0, _DATE_FORMAT))
    tabs = (
        encode_record(143)
        + encode_record(156, pack("<II", 0, 1) + encode_text("r1") + encode_text("Data"))
        + encode_record(144)
    )
    return build_zip(
        {
            "[Content_Types].xml": "<Types/>",
            "_rels/.rels": encode_relationship("officeDocument", "xl/workbook.bin"),
            "xl/_rels/workbook.bin.rels": encode_relationship("worksheet", "worksheets/sheet1.bin"),
            "xl/workbook.bin": encode_record(131) + tabs + encode_record(157) + encode_record(132),
            "xl/styles.bin": encode_record(617, pack("<I", 2)) + formats + encode_record(618),
            "xl/worksheets/sheet1.bin": sheet + encode_record(146) + encode_record(130),
        }
    )


def build_xls(rows):
    def encode_record(kind, data=b""):
        return pack("<HH", kind, len(data)) + data

    def encode_substream(kind, content):
        return encode_record(0x809, pack("<HH12x", 0x600, kind)) + content + encode_record(0xA)

    def encode_cell(line, column, value):
        if isinstance(value, str):
            return encode_record(0x204, pack("<4HB", line, column, 0, len(value), 1) + value.encode("utf-16-le"))
        return encode_record(0x203, pack("<3Hd", line, column, *_to_style_and_number(value)))

    def encode_globals(sheet_offset):
        formats = b"".join(encode_record(0xE0, pack("<HH16x", 0, number)) for number in (0, _DATE_FORMAT))
        return encode_substream(
            0x5, formats + encode_record(0x85, pack("<IHBB", sheet_offset, 0, 4, 1) + "Data".encode("utf-16-le"))
        )

    cells = b"".join(
        encode_cell(line, column, value) for line, row in enumerate(rows) for column, value in enumerate(row)
    )
    return _build_compound_file(encode_globals(len(encode_globals(0))) + encode_substream(0x10, cells))


def _to_style_and_number(value):
    """A datetime is stored as a serial day with style 1."""
    if isinstance(value, datetime):
        return 1, (value - datetime.fromisoformat("1899-12-30")) / timedelta(days=1)
    return 0, value


def _build_compound_file(content):
    """An OLE2 file: a header, then 512-byte sectors for the allocation table, the directory and `content` (eight)."""

    def encode_directory_entry(name, kind, child, start, size):
        encoded_name = f"{name}\0".encode("utf-16-le")
        return pack("<64sHBB3i36xiQ", encoded_name, len(encoded_name), kind, 1, _FREE, _FREE, child, start, size)

    header = bytes.fromhex("d0cf11e0a1b11ae1") + pack("<16x5H6x", 0x3E, 3, 0xFFFE, 9, 6)
    header += pack("<10i", 0, 1, 1, 0, 4096, _END_OF_CHAIN, 0, _END_OF_CHAIN, 0, 0)
    allocation_table = pack("<10i", -3, _END_OF_CHAIN, *range(3, 10), _END_OF_CHAIN)
    directory = encode_directory_entry("Root Entry", 5, 1, _END_OF_CHAIN, 0) + encode_directory_entry(
        "Workbook", 2, _FREE, 2, 4096
    )
    return header.ljust(512, b"\xff") + allocation_table.ljust(512, b"\xff") + pack("512s4096s", directory, content)
