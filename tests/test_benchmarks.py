"""The benchmarks still start, and their scorer follows its definition. They run as commands, and are never imported."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[1]
TRUTH = """device,role,start,end
pump,scored,2025-01-01T00:00Z,2025-03-02T20:00Z
pump,fault,2025-01-05T00:00Z,2025-01-05T04:00Z
pump,fault,2025-01-10T00:00Z,2025-01-10T04:00Z
pump,unscored,2025-01-15T00:00Z,2025-01-16T00:00Z
"""  # two months of 730 hours


def run_benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    result = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_score_matches_hand_calculation(tmp_path):
    (tmp_path / "truth.csv").write_text(TRUTH)
    (tmp_path / "events.csv").write_text(
        "device,start,end,raised_at,status\n"
        "pump,2025-01-05T01:00Z,2025-01-05T02:00Z,2025-01-05T02:00Z,candidate\n"  # detects the first fault
        "pump,2025-01-05T06:00Z,2025-01-05T07:00Z,2025-01-05T07:00Z,reviewed\n"  # so does this, in the grace period
        "pump,2025-01-10T00:00Z,2025-01-10T04:00Z,2025-01-10T01:00Z,set_aside\n"  # ignored
        "pump,2025-01-10T07:00Z,2025-01-10T08:00Z,2025-01-10T08:00Z,candidate\n"  # too late, but within the margin
        "pump,2025-01-15T06:00Z,2025-01-15T09:00Z,2025-01-15T07:00Z,candidate\n"  # unscored
        "pump,2025-02-01T00:00Z,2025-02-11T00:00Z,2025-02-01T01:00Z,candidate\n"  # 3 days + 1 week: 4 false alarms
    )

    metrics = json.loads(run_benchmark("score", tmp_path, tmp_path / "events.csv"))

    assert 0 <= metrics.pop("chance") < 1
    assert metrics == {
        "faults": 2,
        "recall": 0.5,
        "false_per_device_month": 2,
        "queued_per_device_month": 2.5,
        "median_delay_hours": 2,
        "events_per_fault": 2,
        "f1": round(2 / 7, 3),
    }


@pytest.mark.slow
def test_every_benchmark_imports_and_prints_help():
    names = re.findall(r"^  ([a-z-]+)  ", run_benchmark(), re.MULTILINE)
    assert {"score", "speed"} <= set(names)
    for name in names:
        assert f"usage: python -m benchmarks {name}" in run_benchmark(name, "--help")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [("baselines", "sample_data"), ("alerts", "--devices", 5), ("fleet", "--fleets", 1)],
    ids=lambda args: args[0],
)
def test_benchmark_prints_table_for_small_input(arguments):
    assert "| --- |" in run_benchmark(*arguments)
