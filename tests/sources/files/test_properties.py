"""Seeded property tests: every CSV dialect gives the same readings, and corruption gives readings or a `Refusal`."""

import contextlib
import csv
import io
import random

import pytest

from monitor.errors import Refusal
from monitor.sources.files import limits
from tests.support.files import make_timestamps

TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %b %Y %H:%M",
    "%Y%m%d%H%M",
]
FUZZ_TOKENS = [
    *'",;\t\n\r #-.:/[]()0e\0é²',
    *("", "\n\n", "1e999", "2024-01-01", "24:00", "Bad", "time", "quality", "9" * 30),
]


def generate_random_file(rng):
    """Return random readings, and CSV text that contains them in a random layout and dialect."""
    row_count = rng.randint(26, 40)
    start = f"20{rng.randint(10, 26)}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
    signals = rng.sample(["flow", "Kühler T", "p, inlet", "FT-101", "speed"], rng.randint(1, 4))
    columns = {
        signal: [rng.choice([round(rng.gauss(0, 200), 2)] * 8 + ["Bad", ""]) for _ in range(row_count)]
        for signal in signals
    }
    readings = {
        ("pump", signal): [
            (time, None if cell == "Bad" else cell)
            for time, cell in zip(make_timestamps(row_count, start), cells, strict=True)
            if cell != ""
        ]
        for signal, cells in columns.items()
    }

    decimal_mark, times = rng.choice(".,"), make_timestamps(row_count, start, time_format=rng.choice(TIME_FORMATS))
    texts = {signal: [str(cell).replace(".", decimal_mark) for cell in cells] for signal, cells in columns.items()}
    if rng.random() < 0.5:
        rows = [["Time", *signals], *map(list, zip(times, *texts.values(), strict=True))]
    else:
        rows = [["Time", "Tag", "Value"]]
        rows += ([time, signal, texts[signal][index]] for index, time in enumerate(times) for signal in signals)
    column_order = rng.sample(range(len(rows[0])), len(rows[0]))
    rows = [[row[column] for column in column_order] for row in rows]
    for extra_row in rng.sample([[], [""] * len(column_order), ["# a remark"]], rng.randint(0, 2)):
        rows.insert(rng.randint(1, len(rows)), extra_row)
    rows = rng.choice([[], [["Export"], []], [["Made", "2020-01-01 10:00"]]]) + rows + rng.choice([[], [["End"]]])

    file = io.StringIO(newline="")
    dialect = {"delimiter": rng.choice(",;\t|"), "lineterminator": rng.choice(["\n", "\r\n", "\r"])}
    csv.writer(file, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **dialect).writerows(rows)
    return readings, file.getvalue()


def corrupt_text(text, rng):
    for _ in range(rng.choice([1, 2, 5, 30])):
        index = rng.randrange(min(len(text) + 1, rng.choice([80, 10_000])))
        text = text[:index] + rng.choice(FUZZ_TOKENS) + text[index + rng.choice([0, 1, 1, 20]) :]
    return text[: rng.choice([None, None, rng.randrange(300)])]


@pytest.mark.parametrize("seed", range(100))
def test_readings_do_not_depend_on_layout_dialect_or_encoding(read_content, monkeypatch, seed):
    rng = random.Random(seed)
    expected, text = generate_random_file(rng)
    monkeypatch.setattr(limits, "BLOCK_CHARACTERS", rng.choice([300, 10**6]))
    assert read_content(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))).readings == expected


@pytest.mark.slow
def test_corrupted_file_gives_readings_or_refusal(read_content):
    for seed in range(250):
        rng = random.Random(seed)
        text = corrupt_text(generate_random_file(rng)[1], rng)
        with contextlib.suppress(Refusal):
            assert read_content(text, timezone=rng.choice(["UTC", "Europe/Berlin"])).readings
